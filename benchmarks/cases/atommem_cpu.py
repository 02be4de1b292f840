"""AtomMem's own CPU time, with the scripted replies computed in this process and subtracted."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice

from benchmarks.bench import Bench, Row
from benchmarks.measure import CHAT_MODEL, EMBEDDER, BenchmarkError
from benchmarks.replies import Json, reply_to
from memory_toolkits.core.types import Query, Trajectory, Turn
from memory_toolkits.datasets import open_dataset
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.endpoints import Endpoint
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.layers.atommem import AtomMem
from memory_toolkits.layers.atommem.config import AtomMemConfig
from memory_toolkits.layers.interface.services import Services
from memory_toolkits.layers.registry import make_config

_TURNS_A_STEP, _QUERIES = 32, 150
_NO_ENDPOINT = Models(default=Endpoint("http://127.0.0.1:9/v1"))


@dataclass
class _Spent:
    milliseconds: float = 0.0


class _Scripted:
    """A backend that keeps its own CPU time apart."""

    def __init__(self) -> None:
        self._seconds: list[float] = []

    def send(self, route: str, body: Json) -> Json:
        started = time.thread_time()
        reply = reply_to(body)
        self._seconds.append(time.thread_time() - started)
        return reply

    def close(self) -> None:
        pass

    @contextmanager
    def other_cpu(self) -> Iterator[_Spent]:
        """Of all threads."""
        self._seconds.clear()
        spent, started = _Spent(), time.process_time()
        yield spent
        spent.milliseconds = 1000 * (time.process_time() - started - sum(self._seconds))


class _ScriptedGateway(Gateway):
    scripted = _Scripted()

    def send(self, model: ModelSpec, route: str, request: Json, meter: object) -> tuple[Json, Json]:
        return self.scripted.send(route, request), request


def atommem_cpu(bench: Bench) -> list[Row]:
    dataset = open_dataset("LoCoMo", bench.locomo())
    trajectories = [dataset.load(index) for index in range(len(dataset))]
    turns, rows = _one_history(trajectories), []
    settings = {"llm_model": CHAT_MODEL, "embedder": EMBEDDER}
    config = make_config(AtomMem, settings, models=_NO_ENDPOINT)
    assert isinstance(config, AtomMemConfig)
    with _ScriptedGateway() as gateway, Scope(gateway) as scope:
        layer = AtomMem(config, Services(config, scope, trajectory_id="all", scratch=bench.scratch))
        layer.services.embedder.embed(["Loads the vocabulary."])
        for size, target, asked in ((600, 10, trajectories[:1]), (6000, 30, trajectories)):
            rows.append(_grow(layer, turns, size // 600 if bench.quick else size))
            queries = [question.query for each in asked for question in each.questions]
            rows.append(_search(layer, queries[:: max(1, len(queries) // _QUERIES)], target))
    return rows


def _one_history(trajectories: Sequence[Trajectory]) -> Iterator[Turn]:
    for number, trajectory in enumerate(trajectories):
        for turn in trajectory.turns:
            yield replace(turn, id=f"{number}/{turn.id}", session=100 * number + turn.session)


def _grow(layer: AtomMem, turns: Iterator[Turn], size: int) -> Row:
    facts, before = layer.store.facts, len(layer.store.facts)
    with _ScriptedGateway.scripted.other_cpu() as spent:
        while len(facts) < size:
            if not (step := list(islice(turns, min(_TURNS_A_STEP, size - len(facts))))):
                raise BenchmarkError(f"The conversations give {len(facts)} facts, not {size}.")
            layer.add_messages(step)
        layer.finish()
    each = spent.milliseconds / max(1, len(facts) - before)
    name = f"AtomMem's CPU per fact, from {before:,} to {len(facts):,} facts"
    return Row(name, f"{each:.1f} ms", "", "15 ms", each <= 15)


def _search(layer: AtomMem, queries: Sequence[Query], target: int) -> Row:
    layer.prepare_queries(queries)
    with _ScriptedGateway.scripted.other_cpu() as spent:
        found = sum(len(layer.retrieve(query, 10)) for query in queries)
    each = spent.milliseconds / len(queries)
    return Row(
        f"AtomMem's CPU per query at {len(layer.store.facts):,} facts",
        f"{each:.1f} ms ({len(queries)} queries, {found / len(queries):.1f} memories each)",
        "",
        f"{target} ms",
        each <= target,
    )
