"""What remains to pay. The jobs run in a scratch folder, on recorded replies and on stand-ins.

Nothing is sent, no stand-in outlasts the forecast, and the output folder is only read.
"""

import contextvars
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import numpy as np

from memory_toolkits.core.errors import ItemError, MemtkError, PluginError
from memory_toolkits.core.results import Usage
from memory_toolkits.core.storage import safe_name, to_json
from memory_toolkits.core.types import Trajectory
from memory_toolkits.inference_utils.accounting.usage import (
    Tally,
    chat_usage,
    less,
    prompt_text,
    scaled,
)
from memory_toolkits.inference_utils.backend import CHAT, Json
from memory_toolkits.inference_utils.calls.embedding_cache import Embedding
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.journal import read_journal
from memory_toolkits.inference_utils.calls.scope import Call, Scope
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.prompt_cache import cache_style
from memory_toolkits.layers.open_memory import OpenMemory
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.forecast import Estimate, Estimates, forecast_search
from memory_toolkits.planning.plan import Build, Evaluation, Plan, Search
from memory_toolkits.running.evaluation import evaluate_search, take_keys
from memory_toolkits.running.jobs import Job, jobs_of, run_job
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.runtime import Runtime, Subject
from memory_toolkits.workspace.documents import Workspace
from memory_toolkits.workspace.outputs import SearchOutput
from memory_toolkits.workspace.redo import current_takes
from memory_toolkits.workspace.reuse import memories_of, reused_workspaces

_VERDICT = '{"score":0}'  # Readable without a schema, so that a rubric's later items count too.
_PLACEHOLDER_WORDS = 30
_HISTORIES_PROBED = 3
_JOURNALS_SAMPLED, _REPLIES_SAMPLED = 3, 300
_DIMENSIONS = 384
_LAYERS_STAGES = ("construction", "search")

BASIS = (
    "Finished work, recorded replies and the expected reads of a prompt cache are allowed for. A "
    "layer with recorded work, or with no forecast of its own, was probed: its code ran here, and "
    "each new request got a recorded reply of the same kind, or else a placeholder of "
    f"{_PLACEHOLDER_WORDS} words. Beyond {_HISTORIES_PROBED} new histories, the probe is scaled."
)

_is_offline = contextvars.ContextVar("is_offline", default=False)


@cache
def _guard_sockets() -> None:
    """A user's layer may have a client of its own, which no gateway would stop."""

    def refuse(event: str, _arguments: tuple[Any, ...]) -> None:
        if event in ("socket.connect", "socket.getaddrinfo") and _is_offline.get():
            raise PluginError("A dry run opens no connection.")

    sys.addaudithook(refuse)


class _KeylessGateway(Gateway):
    def addresses(self, model: ModelSpec) -> list[str]:
        return [] if model.unreachable else super().addresses(model)


@dataclass
class _Count:
    """One job's use by stage: all of it, and the part that no record covers."""

    whole: dict[str, list[Usage]] = field(default_factory=dict)
    unpaid: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    is_blind: bool = False  # The layer got a placeholder, which says little of its next step.


class _StandInScope(Scope):
    def __init__(self, stage: str, runtime: "_Rehearsal", **options: Any) -> None:
        super().__init__(runtime.gateway, **options)
        self._stage, self._runtime = stage, runtime

    def _ask_and_record(self, call: Call, request: Json, record_id: str) -> Json:
        runtime, model = self._runtime, call.model
        if sample := runtime.sample(self._stage, call.operation):
            reply = sample["reply"]
        else:
            words = runtime.answer_words if self._stage == "answer" else _PLACEHOLDER_WORDS
            text = " ".join([call.id[:4], *["word"] * (words - 1)])
            reply = _placeholder(call, request, _VERDICT if self._stage == "judge" else text)
            runtime.count.is_blind |= self._stage in _LAYERS_STAGES
        record = {"id": record_id, "reply": reply, "addresses": self.gateway.addresses(model)}
        if record_id.split(".")[3] == "0":  # A further attempt only means that a stand-in failed.
            counter = self.gateway.token_counter(model)
            usage = model.book(chat_usage(request, reply | {"usage": {}}, call.operation, counter))
            if sample:
                usage.output_tokens = sample["usage"].get("output_tokens", 0)
                usage.parameters = sample["usage"].get("parameters", {})
            cache = self.gateway.resources.prompt_cache
            if cache_style(model) and (prefix := cache.prefix_of(request)):
                share = min(prefix.characters / max(len(prompt_text(request)), 1), 1)
                use = (
                    "cached_input_tokens" if prefix.key in runtime.cached else "cache_write_tokens"
                )
                setattr(usage, use, round(share * usage.input_tokens))
                runtime.cached.add(prefix.key)
            runtime.count.unpaid[self._stage].add(usage)
            record["usage"] = usage.model_dump(exclude_defaults=True)
        self._append(record)
        return record

    def stand_in_vectors(
        self, model: ModelSpec, texts: Mapping[bytes, str], operation: str
    ) -> dict[bytes, Embedding]:
        size = self.embedding_cache(model.id).dimensions() or _DIMENSIONS
        count, made = self.gateway.token_counter(model).count, {}
        for key, text in texts.items():
            vector = np.random.default_rng(list(key)).standard_normal(size, np.float32)
            made[key] = Embedding(vector, count(text), 0.0, True)
        tokens = sum(each.tokens for each in made.values())
        usage = Usage(model="", operation=operation, embedding_tokens=tokens, estimated=True)
        self._runtime.count.unpaid[self._stage].add(model.book(usage))
        return made


def _placeholder(call: Call, request: Json, text: str) -> Json:
    if (wanted := request.get("response_format") or {}).get("type", "text") != "text":
        schema = wanted.get("json_schema", {}).get("schema", {"type": "object"})
        text = to_json(_instance(schema, schema.get("$defs", {}), text)).decode()
    if call.route != CHAT:
        part = {"type": "output_text", "text": text, "annotations": []}
        return {"output": [{"type": "message", "role": "assistant", "content": [part]}]}
    message = {"role": "assistant", "content": text}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


def _instance(schema: Json, definitions: Json, text: str) -> Any:
    """A plain value that fits the schema, with one item in each list."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        others = {key: each for key, each in definitions.items() if key != name}
        return _instance(definitions.get(name, {}), others, text)
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return _instance(schema["anyOf"][0], definitions, text)
    if (kind := str(schema.get("type"))) == "object":
        fields = schema.get("properties", {})
        return {name: _instance(each, definitions, text) for name, each in fields.items()}
    if kind == "array":
        return [_instance(schema.get("items", {}), definitions, text)] * (
            schema.get("minItems") or 1
        )
    if kind in ("integer", "number"):
        return schema.get("minimum", 1)
    return {"string": text[: schema.get("maxLength")], "boolean": False}.get(kind)


class _Rehearsal(Runtime):
    def __init__(self, scratch: Path, gateway: Gateway, settings: Experiment) -> None:
        self._real = Workspace(settings.folder, create=False)
        reused = [self._real, *reused_workspaces(settings.reuse)]
        super().__init__(Workspace(scratch), gateway, Progress(), reused=reused)
        self.count, self.answer_words = _Count(), _PLACEHOLDER_WORDS
        self.cached: set[str] = set()  # The prompts' starts that a provider would hold.
        self._layer = ""
        self._samples: dict[str, dict[tuple[str, str], Iterator[Json]]] = {}

    def has_work(self, build: Build, trajectory: Trajectory) -> bool:
        found = (memories_of(each, trajectory.id, build.name) for each in self.recorded.others)
        return any(map(any, found))

    def mirror(self, memory: Path) -> Path:
        """The scratch folder's copy of a memory's folder."""
        target = self.workspace.root / self._real.reference(memory)
        if memory.is_dir() and not target.exists():
            ignored = shutil.ignore_patterns("lock", "scratch", ".*.tmp")
            shutil.copytree(memory, target, ignore=ignored, copy_function=_link_or_copy)
        return target

    def rehearse(self, job: Job, trajectory: Trajectory) -> _Count:
        """A stage that it did not get through has no entry in `whole`."""
        self.mirror(self._real.memories / job.build.memory_name(trajectory))
        self.count, self._layer = _Count(), job.build.name
        if self._layer not in self._samples:
            self._samples[self._layer] = self._read_samples()
        for each in job.evaluations:
            self.answer_words = each.typical_answer_tokens
        for model in (*job.build.models(searching=True), *(e.qa_model for e in job.evaluations)):
            self.gateway.token_counter(model).count("Its vocabulary may have to be fetched.")
        _guard_sockets()
        offline = _is_offline.set(True)
        try:
            self.count.whole = run_job(job, self).usage
        finally:
            _is_offline.reset(offline)
        return self.count

    def sample(self, stage: str, operation: str) -> Json | None:
        replies = self._samples.get(self._layer, {}).get((stage, operation))
        return next(replies) if replies else None

    @contextmanager
    def memory(self, build: Build, *place: Any, **options: Any) -> Iterator[OpenMemory]:
        if build.outside_system:
            raise ItemError("not_rehearsed")
        with super().memory(build, *place, **options) as memory:
            yield memory

    def warn_of_other_endpoints(self, *_: object) -> None:
        """Without a key, a model has no address to compare."""

    def _new_scope(self, stage: str, **options: Any) -> Scope:
        return _StandInScope(stage, self, **options)

    def _read_samples(self) -> dict[tuple[str, str], Iterator[Json]]:
        found = defaultdict(list)
        for workspace, stage in product(self.recorded.others, _LAYERS_STAGES):
            journals = workspace.memories.glob(f"{safe_name(self._layer)}/*/g*/journal/{stage}")
            for journal in sorted(journals, key=lambda p: -p.stat().st_mtime)[:_JOURNALS_SAMPLED]:
                with suppress(MemtkError):
                    for record in islice(read_journal(journal), _REPLIES_SAMPLED):
                        if "usage" in record and "error" not in record:
                            found[stage, record["usage"]["operation"]].append(record)
        return {kind: cycle(records) for kind, records in found.items()}


def _link_or_copy(source: str, target: str) -> None:
    """Journals and saved memories are large, and are never changed in place."""
    if source.endswith(".log") or Path(source).parent.name == "memory":
        with suppress(OSError):
            return Path(target).symlink_to(source)
    shutil.copyfile(source, target)
    return None


@contextmanager
def _rehearsal(settings: Experiment) -> Iterator[_Rehearsal]:
    with tempfile.TemporaryDirectory(prefix="memtk-") as scratch, _KeylessGateway(settings) as way:
        yield _Rehearsal(Path(scratch), way, settings)


def forecast_work(plans: Sequence[Plan], settings: Experiment, gateway: Gateway) -> list[Estimate]:
    """All of a layer's rows are summed under it, and work that they share counts once."""
    estimates, seen = Estimates(gateway), Counter[tuple[str, object]]()
    probes: dict[object, list[tuple[_Count, Counter[str]]]] = defaultdict(list)
    with _rehearsal(settings) as rehearsal:
        for plan in plans:
            for job in jobs_of(plan, settings):
                trajectory = plan.selection.dataset.load(job.index)
                history = job.dataset.digest, job.index
                for search in job.searches or [Search(job.build, top_k=10)]:
                    seen.update([(job.build.id, history), (search.id, history)])
                    own = forecast_search(
                        gateway,
                        search,
                        trajectory,
                        job.evaluations,
                        constructs=job.constructs and seen[job.build.id, history] == 1,
                        searches=bool(job.searches) and seen[search.id, history] == 1,
                    )
                    # Extra metrics would load their models, and make no call.
                    alone = replace(
                        job,
                        searches=(search,) if job.searches else (),
                        evaluations=tuple(replace(e, extra_metrics=()) for e in job.evaluations),
                    )
                    earlier = probes[id(plan), search.id]
                    for each in _remaining(rehearsal, alone, trajectory, own, earlier):
                        estimates.add(
                            each.label, each.stage, each.usage, each.disk_bytes, each.reused
                        )
    return estimates.totals()


def remaining_evaluation(
    label: str,
    evaluation: Evaluation,
    searches: Sequence[tuple[SearchOutput, Path]],
    settings: Experiment,
) -> list[Estimate]:
    """Of searches that are done, each with the generation that keeps its answers."""
    evaluation, redo = replace(evaluation, extra_metrics=()), settings.redone_stages
    with _rehearsal(settings) as rehearsal:
        estimates = Estimates(rehearsal.gateway)
        rehearsal.answer_words = evaluation.typical_answer_tokens
        for searched, stored in searches:
            rehearsal.count, generation = _Count(), rehearsal.mirror(stored.parent) / stored.name
            takes = current_takes(generation, take_keys(evaluation, redo))
            subject = Subject(label, "", generation, takes, redo)
            costs = evaluate_search(rehearsal, evaluation, searched, subject)[1].result.stages
            for stage in (each for each in evaluation.stage_models if each not in searched.stages):
                unpaid = rehearsal.count.unpaid[stage].totals()
                estimates.add(label, stage, unpaid, reused=less(costs[stage].usage, unpaid))
        return estimates.totals()


def _remaining(
    rehearsal: _Rehearsal,
    job: Job,
    trajectory: Trajectory,
    own: list[Estimate],
    probes: list[tuple[_Count, Counter[str]]],
) -> list[Estimate]:
    """`own` is the layer's forecast from scratch. `probes` are those of earlier new histories."""
    questions = sum(len(search.questions(trajectory)) for search in job.searches)
    size = Counter({e.stage: questions for e in own} | {"construction": len(trajectory.turns)})
    is_new = not rehearsal.has_work(job.build, trajectory)
    if is_new and all(each.usage is not None for each in own):
        return own
    if is_new and len(probes) == _HISTORIES_PROBED:
        return [_scaled_from(probes, each, size[each.stage]) for each in own]
    count = rehearsal.rehearse(job, trajectory)
    if is_new:
        probes.append((count, size))
    return [_after(count, each) for each in own]


def _after(count: _Count, own: Estimate) -> Estimate:
    if own.stage not in count.whole:
        return own
    unpaid = count.unpaid[own.stage].totals()
    reused = less(count.whole[own.stage], unpaid)
    if unpaid and count.is_blind and own.usage is not None:
        unpaid = less(own.usage, reused) or unpaid
    return replace(own, usage=unpaid, reused=reused, disk_bytes=own.disk_bytes if unpaid else 0)


def _scaled_from(probes: list[tuple[_Count, Counter[str]]], own: Estimate, size: int) -> Estimate:
    if own.usage is not None or any(own.stage not in count.whole for count, _ in probes):
        return own
    usage = Tally(each for count, _ in probes for each in count.unpaid[own.stage].totals())
    factor = size / max(sum(sizes[own.stage] for _, sizes in probes), 1)
    return replace(own, usage=[scaled(each, factor) for each in usage.totals()])
