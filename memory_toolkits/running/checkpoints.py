"""Questions in mid-history. Each is put to a copy of the memory as it stood after its turn.

A layer that `lends_memory` is built once, and other instances borrow its state at each checkpoint.
One that only `supports_checkpoints` is built once too, but saved and loaded at each.
Any other is built anew for each, with the journal giving the replies that were already paid for.
Copies are not kept, since together they grow with the square of the history.
"""

import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from memory_toolkits.core.results import RetrievedText, StageCost, Usage
from memory_toolkits.core.types import Question, Trajectory, Turn
from memory_toolkits.inference_utils.accounting.usage import Tally
from memory_toolkits.inference_utils.backend import Json
from memory_toolkits.inference_utils.calls.journal import read_journal
from memory_toolkits.inference_utils.calls.scope import current_item
from memory_toolkits.layers.adapters.lightmem_messages import preprocess
from memory_toolkits.layers.open_memory import OpenMemory, open_memory
from memory_toolkits.planning.plan import Build, Search
from memory_toolkits.stages.construct import SavedMemory, constructing, read_construction
from memory_toolkits.stages.runtime import Runtime
from memory_toolkits.stages.search import earlier_search, search_memory, search_path
from memory_toolkits.workspace.documents import write_document
from memory_toolkits.workspace.outputs import ConstructionOutput, SearchOutput, Takes


class Checkpoints:
    """Builds one job's memory, and does those of its searches that ask in mid-history."""

    def __init__(
        self,
        runtime: Runtime,
        build: Build,
        trajectory: Trajectory,
        generation: Path,
        searches: Sequence[Search],
        takes: Takes,
        *,
        redo: Sequence[str],
    ) -> None:
        self._runtime, self._build, self._trajectory = runtime, build, trajectory
        self._generation, self._redo = generation, redo
        self._end = len(trajectory.turns)
        # A preprocessor may join or drop turns, or look ahead.
        self._lends = build.layer.lends_memory and not build.preprocessing
        self._goes_on = build.layer.supports_checkpoints and not build.preprocessing
        self._in_one_pass = self._lends or self._goes_on
        self._has_cut_batches = False
        self._fallbacks: Counter[str] = Counter()
        self._fallbacks_in_copies: Counter[str] = Counter()
        self._joined: dict[str, _Joined] = {}
        self._waiting: dict[int, dict[str, list[Question]]] = defaultdict(lambda: defaultdict(list))
        stops = {trajectory.dataset_turn_id(t.id): n for n, t in enumerate(trajectory.turns, 1)}
        for search in searches:
            asked = [
                (stops[q.after_turn] if q.after_turn else self._end, q)
                for q in search.questions(trajectory)
            ]
            if all(stop == self._end for stop, _ in asked):
                continue
            earlier = earlier_search(search_path(search, trajectory, generation), takes, redo)
            if not earlier or any(each.error for each in earlier.questions):
                self._joined[search.id] = _Joined(search, earlier.takes if earlier else takes)
                for stop, question in asked:
                    self._waiting[stop][search.id].append(question)

    def construct(self) -> ConstructionOutput:
        """The finished memory's record. If it has to be built, questions are asked on the way."""
        runtime, build, generation = self._runtime, self._build, self._generation
        if built := read_construction(generation):
            runtime.warn_of_other_endpoints(build.models(searching=False), built.addresses)
            runtime.progress.advance(build.name, "construction", self._end)
            return built
        with constructing(runtime, build, self._trajectory, generation) as memory:
            self._add_turns(memory, self._end)
        built = read_construction(generation)
        assert built is not None
        return built

    def finish(self, built: ConstructionOutput) -> dict[str, SearchOutput]:
        """Ask all that the build has not. Returns each search's whole output, by its id."""
        generation = self._generation
        while stops := self._stops():
            with self._runtime.memory(
                self._build, self._trajectory, generation, "construction", prefixes=built.prefixes
            ) as memory:
                self._add_turns(memory, stops[-1] if self._in_one_pass else stops[0])
                if not self._in_one_pass:
                    self._ask_a_copy(memory, stops[0])
        self._ask(self._end, SavedMemory(generation, built.prefixes, built))
        outputs = {}
        for search_id, joined in self._joined.items():
            outputs[search_id] = joined.output(self._trajectory, self._cost(built))
            write_document(
                search_path(joined.search, self._trajectory, generation), outputs[search_id]
            )
        return outputs

    def _stops(self) -> list[int]:
        return sorted(self._waiting.keys() - {self._end})

    def _add_turns(self, memory: OpenMemory, end: int) -> None:
        """Those up to `end`, asking on the way if the layer allows it."""
        turns, start = list(self._trajectory.turns[:end]), 0
        if preprocessing := self._build.preprocessing:
            with memory.scope.paused():
                turns = preprocess(preprocessing.reference, turns)
        for stop in self._stops() if self._in_one_pass else ():
            pause = stop if self._lends else start + self._in_whole_batches(start, stop)
            if start < pause:
                memory.add(turns[start:pause], to_checkpoint=True)
            with memory.scope.paused():
                self._ask_a_copy(memory, stop, turns[pause:stop])
            start = pause
        if start < len(turns):
            memory.add(turns[start:])

    def _in_whole_batches(self, start: int, stop: int) -> int:
        """Only the next turn tells whether a batch, such as a session, ends at the checkpoint."""
        layer, config, turns = self._build.layer, self._build.config, self._trajectory.turns
        if layer.full_batch(config, turns[start : stop + 1]) == stop - start:
            return stop - start
        return layer.full_batch(config, turns[start:stop])

    def _add_to_copy(self, memory: OpenMemory, folder: Path, turns: Sequence[Turn]) -> None:
        """The start of a batch, which the memory itself gets whole, later."""
        build, services, self._has_cut_batches = self._build, memory.services, True
        token = current_item.set(f"up to {turns[-1].id}")  # No reply of the build's is taken.
        try:
            with open_memory(
                build.layer,
                build.config,
                memory.scope,
                services.trajectory_id,
                prefixes=services.prefixes,
            ) as copy:
                copy.load(folder)
                copy.add(turns)
                copy.save(folder, at_checkpoint=True)
        finally:
            current_item.reset(token)
        self._fallbacks_in_copies += Counter(copy.services.fallback_counts())

    def _ask_a_copy(self, memory: OpenMemory, stop: int, unread: Sequence[Turn] = ()) -> None:
        folder = self._generation / "checkpoints" / str(stop)
        if self._lends:
            with memory.lent() as ended:
                self._fallbacks |= Counter(ended.services.fallback_counts())
                return self._ask(stop, SavedMemory(folder, ended.services.prefixes, lent=ended))
        memory.save(folder / "memory", at_checkpoint=True)
        self._fallbacks |= Counter(memory.services.fallback_counts())
        try:
            if unread:
                self._add_to_copy(memory, folder / "memory", unread)
            self._ask(stop, SavedMemory(folder, memory.services.prefixes))
        finally:
            shutil.rmtree(folder / "memory", ignore_errors=True)

    def _ask(self, stop: int, saved: SavedMemory) -> None:
        for search_id, questions in self._waiting.pop(stop, {}).items():
            joined, turns = self._joined[search_id], self._trajectory.turns[:stop]
            past = replace(self._trajectory, turns=turns, questions=tuple(questions))
            part = search_memory(
                self._runtime,
                joined.search,
                past,
                saved,
                joined.takes,
                redo=self._redo,
                is_part=True,
            )
            joined.add(part)

    def _cost(self, built: ConstructionOutput) -> StageCost:
        """A shorter history may need calls that the whole one does not. The journal has all."""
        usage = built.cost.usage
        if not self._goes_on or self._has_cut_batches:
            journal = read_journal(self._generation / "journal" / "construction")
            used = {record["id"]: _used(record) for record in journal}
            if paid := [each for record in used.values() for each in record]:
                is_outside = self._build.outside_system  # Its reports include its embeddings.
                embedded = [each for each in usage if not (each.calls or is_outside)]
                usage = Tally([*paid, *embedded]).totals()
        fallbacks = dict(
            (self._fallbacks | Counter(built.cost.fallbacks)) + self._fallbacks_in_copies
        )
        return built.cost.model_copy(update={"usage": usage, "fallbacks": fallbacks})


class _Joined:
    """One search's outputs at its checkpoints, made into one as they come."""

    def __init__(self, search: Search, takes: Takes) -> None:
        self.search, self.takes = search, takes
        self._whole: SearchOutput | None = None
        self._places: dict[str, int] = {}  # Of each distinct memory.
        self._costs = {"construction": StageCost()}

    def add(self, part: SearchOutput) -> None:
        """A later part knows of all the turns that an earlier one does."""
        earlier = self._whole or part.model_copy(
            update={"questions": [], "memories": [], "fallbacks": []}
        )
        places = []
        for memory in part.memories:
            places.append(self._places.setdefault(memory.model_dump_json(), len(self._places)))
            if places[-1] == len(earlier.memories):
                earlier.memories.append(memory)
        for asked in part.questions:
            asked.retrieved = [places[index] for index in asked.retrieved]
        for stage, cost in part.stages.items():
            self._costs[stage] = _sum(self._costs.get(stage, StageCost()), cost)
        self._whole = part.model_copy(
            update={
                "questions": earlier.questions + part.questions,
                "memories": earlier.memories,
                "fallbacks": earlier.fallbacks + part.fallbacks,
                "cites_sources": earlier.cites_sources or part.cites_sources,
                "evidence_turns": earlier.evidence_turns | part.evidence_turns,
                "stored_evidence": _union(earlier.stored_evidence, part.stored_evidence),
                "addresses": earlier.addresses | part.addresses,
                "retry_round": max(earlier.retry_round, part.retry_round),
            }
        )

    def output(self, trajectory: Trajectory, construction: StageCost) -> SearchOutput:
        whole = self._whole
        assert whole is not None
        order = {question.id: n for n, question in enumerate(trajectory.questions)}
        whole.questions.sort(key=lambda asked: order[asked.question.id])
        whole.stages = self._costs | {"construction": construction}
        return whole


def _used(record: Json) -> list[Usage]:
    """A model's call, or what an outside system reported for one namespace."""
    if "usage" in record:
        return [Usage(**record["usage"])]
    return [Usage(**each) for each in record.get("reply", {}).get("usage") or ()]


def _union(
    earlier: list[RetrievedText] | None, later: list[RetrievedText] | None
) -> list[RetrievedText] | None:
    """Each checkpoint lists only what was stored from its own questions' evidence."""
    if earlier is None or later is None:
        return None
    return list({repr(each): each for each in earlier + later}.values())


def _sum(earlier: StageCost, later: StageCost) -> StageCost:
    return StageCost(
        usage=Tally([*earlier.usage, *later.usage]).totals(),
        seconds=earlier.seconds + later.seconds,
        ended=later.ended,
        fallbacks=Counter(earlier.fallbacks) + Counter(later.fallbacks),
        unreported=earlier.unreported or later.unreported,
    )
