"""What hosted products share: a key for their own address, jobs to wait for, an unknown cost."""

import os
from abc import abstractmethod
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar, Literal, TypeVar

from pydantic import SecretStr

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.types import Turn, format_time
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.endpoints import Endpoint, make_endpoint
from memory_toolkits.layers.interface.config import Affects, setting
from memory_toolkits.layers.interface.forecast import Forecast, Workload
from memory_toolkits.layers.interface.hooks import OutsideSystem
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.layers.outside import protocol
from memory_toolkits.layers.outside.client import Client, ServiceUrl
from memory_toolkits.layers.outside.layer import OutsideConfig, OutsideLayer

Status = Literal["pending", "ready", "failed"]


class HostedConfig(OutsideConfig):
    key_variable: ClassVar[str]  # The vendor's. It is sent only to the default `url`.
    key_scheme: ClassVar[str]

    url: ServiceUrl
    token_env: Annotated[str | None, Affects.NOTHING] = setting(
        None, "The variable that holds the key. Without it, only the default `url` is sent one."
    )

    def endpoint(self) -> Endpoint:
        is_vendors = self.url == type(self).model_fields["url"].default
        variable = self.token_env or (self.key_variable if is_vendors else "")
        # The name in token_env is not shown: it may be the key itself.
        place = variable if variable == self.key_variable else "the variable that token_env names"
        key = make_endpoint(self.url, os.environ.get(variable, ""), place).api_key
        if variable and not key:
            raise InputError(f"{self.url} needs a key. Put it in {place}.")
        header = "Authorization", SecretStr(f"{self.key_scheme} {key}")
        return Endpoint(self.url, headers=(header,) if key else (), key_place=place)


ConfigT = TypeVar("ConfigT", bound=HostedConfig)


class HostedLayer(OutsideLayer[ConfigT]):
    """An add's receipt has its `jobs`, and its `sources`: our turns by the product's ids."""

    always_ranks = True
    memory_tokens: ClassVar[int] = 40  # Assumed of one result, for the forecast.

    def __init__(self, config: ConfigT, services: Services) -> None:
        super().__init__(config, services)
        self.client = Client(config.endpoint(), services.scope.gateway)
        self._ended: set[str] = set()

    @abstractmethod
    def job_status(self, job: str) -> Status: ...

    def exists(self) -> bool:
        """Whether the namespace is still there, as far as the product can tell."""
        return True

    def poll(self, request: protocol.Wait) -> protocol.State:
        if not self.turns:  # A loaded memory, whose jobs ended when it was built.
            is_lost = self.sent and not self.exists()
            state = self.state("ready", always_ranks=True)
            return state.model_copy(update={"turns": 0}) if is_lost else state
        for number, receipt in enumerate(self.receipts, 1):
            if self.waits_after_each_add and number < len(self.receipts):
                continue
            for job in (job for job in receipt["jobs"] if job not in self._ended):
                if (status := self.job_status(job)) != "ready":
                    done = self.sent * (number - 1) // len(self.receipts)
                    return self.state(status, turns_done=done, detail=f"the job {job} failed")
                self._ended.add(job)
        return self.state("ready")

    def load_memory(self, folder: Path) -> None:
        super().load_memory(folder)
        vars(self).pop("_sources", None)

    def finish(self) -> None:
        super().finish()
        vars(self).pop("_sources", None)

    def hit(self, text: str, score: float | None, cited: Iterable[str | None]) -> protocol.Hit:
        """Dated by its first source. One that cites nothing known has unknown sources."""
        known = [self._sources[each] for each in cited if each in self._sources]
        ids = tuple(dict.fromkeys(turn_id for source in known for turn_id in source["ids"]))
        when = f"[{known[0]['time']}] " if known and known[0]["time"] else ""
        return protocol.Hit(text=when + text, content=text, score=score, source_ids=ids or None)

    @cached_property
    def _sources(self) -> dict[str | None, Json]:
        return {name: each for done in self.receipts for name, each in done["sources"].items()}

    @classmethod
    def outside_system(cls, config: ConfigT) -> OutsideSystem:
        notice = (
            f"{cls.__name__}: the histories and questions leave this machine for {config.url}, "
            "which keeps them until `memtk remove --purge`. What it charges is unknown."
        )
        return OutsideSystem(config.url, lambda gateway: None, notice)

    @classmethod
    def caveats(cls, config: ConfigT) -> list[str]:
        return [
            f"The histories were sent to {config.url}, which chose its own models and reports no "
            "use. Times include the network."
        ]

    @classmethod
    def forecast(cls, config: ConfigT, workload: Workload) -> Forecast:
        return Forecast(
            min(workload.top_k * cls.memory_tokens, workload.turn_tokens), unreported=True
        )


def source(turns: list[Turn]) -> Json:
    return {
        "ids": [turn.id for turn in turns],
        "time": turns[0].time and format_time(turns[0].time),
    }


def zoned(time: datetime) -> datetime:
    """A time without a zone is sent as UTC, so that this machine's zone changes nothing."""
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def role_of(turn: Turn) -> str:
    return "assistant" if turn.role == "assistant" else "user"
