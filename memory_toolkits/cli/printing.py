"""The one way in which a command prints: users' text never steers the terminal or shows a key."""

from typing import IO

from memory_toolkits.core.reply_text import printable
from memory_toolkits.inference_utils.secrets import redact


def say(*lines: str, file: IO[str] | None = None) -> None:
    """Each stays one line, so that a name or a message in it cannot pass for another."""
    print("\n".join(printable(redact(line)) for line in lines), file=file, flush=True)
