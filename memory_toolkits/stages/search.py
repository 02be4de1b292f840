"""Stage two: a saved memory is loaded and searched, unless that is already done."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from memory_toolkits.core.results import StageCost
from memory_toolkits.core.storage import digest
from memory_toolkits.core.types import Trajectory, as_stored
from memory_toolkits.planning.plan import Search
from memory_toolkits.stages.asking import Asker
from memory_toolkits.stages.construct import SavedMemory
from memory_toolkits.stages.runtime import Runtime
from memory_toolkits.workspace.documents import read_document, write_document
from memory_toolkits.workspace.outputs import (
    SearchOutput,
    Takes,
)


def search_path(search: Search, trajectory: Trajectory, generation: Path) -> Path:
    questions = [as_stored(question) for question in search.questions(trajectory)]
    kind = "answers" if search.own_answers else "search"
    return generation / f"{kind}-{digest(search.id, questions)}.json"


def earlier_search(path: Path, takes: Takes, redo: Collection[str]) -> SearchOutput | None:
    """The stored output, unless it predates the take of a stage that is being redone."""
    earlier = read_document(path, SearchOutput)
    is_stale = earlier and any(earlier.takes.get(stage) != takes[stage] for stage in redo)
    return None if is_stale else earlier


def search_memory(
    runtime: Runtime,
    search: Search,
    trajectory: Trajectory,
    saved: SavedMemory,
    takes: Takes,
    *,
    redo: Collection[str],
    is_part: bool = False,
) -> SearchOutput:
    """Reused if it has no failed question. Otherwise those alone get new attempts.

    One checkpoint's part of a search is stored only while it has retries to count.
    """
    build, path = search.build, search_path(search, trajectory, saved.generation)
    models = build.models(searching=True)
    earlier = earlier_search(path, takes, redo)
    if earlier and not any(asked.error for asked in earlier.questions):
        runtime.warn_of_other_endpoints(models, earlier.addresses)
        for stage in ("search", "answer") if search.own_answers else ("search",):
            runtime.progress.advance(build.name, stage, len(earlier.questions))
        return earlier
    retry_round = earlier.retry_round + 1 if earlier else 0
    takes = earlier.takes if earlier else takes

    @contextmanager
    def loaded(stage: str) -> Iterator[Asker]:
        place = build, trajectory, saved.generation, stage
        with runtime.memory(
            *place, takes=takes, retry_round=retry_round, prefixes=saved.prefixes
        ) as memory:
            saved.load_into(memory)
            yield Asker(runtime, search, trajectory, memory)

    with loaded("search") as asker:
        output = asker.search_all()
    cost = asker.memory.cost()
    if built := saved.record:
        wait = max(asker.lone_wait, _embedding_seconds(cost) / max(len(output.questions), 1))
        output.stages["construction"] = _with_write_seconds(built.cost, len(trajectory.turns), wait)
        output.addresses |= built.addresses
    output.stages["search"] = cost
    output.fallbacks = sorted(asker.memory.services.fallbacks)
    output.addresses |= runtime.addresses(models, asker.memory.scope)
    if search.own_answers:
        with loaded("answer") as asker:
            asker.answer_all(output.questions)
            output.stages["answer"] = asker.memory.cost()
    output.retry_round, output.takes = retry_round, takes
    if is_part and not any(asked.error for asked in output.questions):
        path.unlink(missing_ok=True)
    else:
        write_document(path, output)
    return output


def _embedding_seconds(cost: StageCost) -> float:
    return sum(usage.seconds for usage in cost.usage if not usage.calls)


def _with_write_seconds(built: StageCost, turns: int, embedder_wait: float) -> StageCost:
    """A live turn can neither share a request nor overlap its calls with other turns'."""
    chat = sum(usage.seconds for usage in built.usage if usage.calls) / turns
    embedding = _embedding_seconds(built) and max(_embedding_seconds(built) / turns, embedder_wait)
    return built.model_copy(update={"write_seconds": max(chat + embedding, built.seconds / turns)})
