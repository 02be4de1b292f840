"""`memtk extract`. It runs as a construction, and so is resumed, capped and counted like one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.storage import to_json, write_atomically
from memory_toolkits.core.types import Memory, Query, Turn
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.layers.atommem.writing import extraction
from memory_toolkits.layers.atommem.writing.facts_file import facts_path, read_facts
from memory_toolkits.layers.atommem.writing.trained import record_seen
from memory_toolkits.layers.interface.base import MemoryLayer
from memory_toolkits.layers.interface.forecast import Forecast, Workload
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.planning import commands
from memory_toolkits.planning.forecast import Estimate
from memory_toolkits.planning.layer_choices import layer_choices
from memory_toolkits.planning.plan import Plan
from memory_toolkits.planning.planner import plan_selection
from memory_toolkits.running.execution import Outcome, execute, survey
from memory_toolkits.running.opening import open_runtime
from memory_toolkits.running.rehearsal import BASIS, forecast_work
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workflows.extractor.quality import Quality
from memory_toolkits.workflows.plans import StagePlan
from memory_toolkits.workspace.documents import Workspace

_FILE = "facts.json"


class _Config(extraction.ExtractionConfig):
    def uses_embedder(self) -> bool:
        return False


class FactList(MemoryLayer[_Config]):
    """A layer that only lists each turn's facts, in the format of a `facts_dir`."""

    config_class = _Config
    version = "2"

    def __init__(self, config: _Config, services: Services) -> None:
        super().__init__(config, services)
        self._extractor = extraction.FactExtractor(config, services)
        self._previous: Turn | None = None
        self._entries: list[dict[str, Any]] = []

    def add_message(self, turn: Turn) -> None:
        self.add_messages([turn])

    def add_messages(self, turns: Sequence[Turn]) -> None:
        pairs = zip(turns, [self._previous, *turns], strict=False)
        self._entries += self.services.map(lambda pair: self._entry(*pair), pairs)
        self._previous = turns[-1] if turns else self._previous

    def _entry(self, turn: Turn, previous: Turn | None) -> dict[str, Any]:
        facts = self._extractor.facts(turn, previous)
        self.services.advance()
        return {"dia_id": turn.id, "speaker": turn.speaker, "text": turn.body, "facts": facts}

    def save_memory(self, folder: Path) -> None:
        (folder / _FILE).write_bytes(to_json({"results": self._entries}))

    def load_memory(self, folder: Path) -> None:
        """It is never searched."""

    def retrieve(self, query: Query, k: int) -> list[Memory]:
        return []

    @classmethod
    def identity(cls, config: _Config) -> dict[str, Any]:
        return extraction.extraction_identity(config)

    @classmethod
    def forecast(cls, config: _Config, workload: Workload) -> Forecast:
        return Forecast(0, extraction.extraction_forecast(config, workload))


class ExtractionPlan(StagePlan):
    basis = BASIS

    def __init__(self, options: commands.Extract) -> None:
        super().__init__(options)
        if (folder := options.output_dir) is None:
            raise InputError("Name the folder for the facts with --output-dir.")
        if any(folder.glob("*.json")) and not Workspace(folder, create=False).root.is_dir():
            raise InputError(f"{folder} holds other .json files. Choose a new --output-dir.")
        settings = {"extractor_model": options.extractor_model}
        entry = {"memory_type": f"{__name__}:FactList", "settings": settings}
        [choice] = layer_choices(options.changed(layers=entry))
        build = replace(choice, name="Extractor", source="extract").build(None)
        selection, known = plan_selection(options), options.reference_facts
        self._plan, self.quality = Plan(selection, [(build, [])]), Quality()
        self.models = [*map(build.config.chat_spec, build.config.other_chat_models())]
        histories = map(selection.dataset.load, selection.indices)
        names = (each.label_free_id or each.id for each in histories)
        self._references = [(n, read_facts(facts_path(known, n)) if known else None) for n in names]

    def _forecast(self, gateway: Gateway) -> list[Estimate]:
        return forecast_work([self._plan], self.options, gateway)

    def _work(self, progress: Progress) -> Outcome:
        [(build, _)], selection, folder = (
            self._plan.builds,
            self._plan.selection,
            self.options.folder,
        )
        survey(self._plan, progress)
        with open_runtime(self.options, self.models, [build.account], progress) as runtime:
            outcome, ended = execute([self._plan], self.options, runtime)
        assert isinstance(build.config, _Config)
        if trained := build.config.trained_folder():  # So that a run on these facts is doubted too.
            record_seen(folder, (), inherited=trained)
        for index, (name, known), each in zip(
            selection.indices, self._references, ended, strict=True
        ):
            if each.generation:
                built = runtime.workspace.resolve(each.generation) / "memory" / _FILE
                write_atomically(path := facts_path(folder, name), built.read_bytes())
                self.quality.add(selection.dataset.load(index).turns, read_facts(path), known)
        outcome.files = [folder]
        return outcome
