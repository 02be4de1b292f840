"""What was added, recalled and erased, and when. It holds no text, so erasure leaves it alone."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from memory_toolkits.core.errors import WorkspaceError
from memory_toolkits.live.folder import UserFolder

Action = Literal["add", "recall", "erase", "erase_user"]

_RECORD_ID = re.compile("[MFP][0-9]+")  # A plug-in could give any text as a source.


class AuditEntry(BaseModel):
    time: datetime
    user: str = Field(description="The hash that also names the user's folder.")
    action: Action
    ids: list[str] = Field(description="The messages, facts and profiles concerned.")
    redacted: list[str] = Field(description="The kinds of data masked in a message or question.")


def record(
    folder: UserFolder, action: Action, ids: Iterable[str] = (), redacted: Iterable[str] = ()
) -> None:
    """Call it inside the action's transaction, so that none goes unrecorded."""
    entry = AuditEntry(
        time=datetime.now(UTC),
        user=folder.path.name,
        action=action,
        ids=list(dict.fromkeys(filter(_RECORD_ID.fullmatch, ids))),
        redacted=list(redacted),
    )
    folder.audit.parent.mkdir(mode=0o700, exist_ok=True)
    with folder.audit.open("ab") as trail:  # One write, so that processes do not mix their lines.
        trail.write(f"{entry.model_dump_json()}\n".encode())


def read(folder: UserFolder) -> list[AuditEntry]:
    lines = folder.audit.read_bytes().splitlines() if folder.audit.exists() else []
    try:
        return [AuditEntry.model_validate_json(line) for line in lines if line.strip()]
    except ValidationError:
        raise WorkspaceError(f"{folder.audit} has a damaged line. Read it as text.") from None
