"""Draft, check and write, with every call journalled so that the same command resumes."""

import hashlib
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from memory_toolkits.core.errors import InputError, ItemError, TransientError, did_you_mean
from memory_toolkits.core.options import showing
from memory_toolkits.core.results import Usage
from memory_toolkits.core.storage import digest, write_atomically
from memory_toolkits.datasets.jsonl import JSONL
from memory_toolkits.datasets.logs import Log, read_log
from memory_toolkits.inference_utils.calls.chat import ChatModel
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.model_spec import ModelSpec
from memory_toolkits.inference_utils.threads import parallel_map
from memory_toolkits.planning import commands
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.forecast import Estimate, Estimates
from memory_toolkits.running.opening import open_runtime
from memory_toolkits.stages.progress import Progress
from memory_toolkits.stages.runtime import Runtime, describe_failure
from memory_toolkits.workflows.judging import retrying_scope
from memory_toolkits.workflows.plans import CommandPlan
from memory_toolkits.workflows.questions.checking import Checker, answer_prompt
from memory_toolkits.workflows.questions.drafting import (
    TOKENS_FOR_A_QUESTION,
    Draft,
    Passage,
    passages,
)
from memory_toolkits.workflows.questions.files import Candidate, dataset_lines, review_page
from memory_toolkits.workspace.documents import Document, Workspace, read_document, write_document

if TYPE_CHECKING:
    from memory_toolkits.core import keywords

_LABEL = "questions"
_SHORT_REPLY_TOKENS = 12


@dataclass(frozen=True)
class MadeQuestions:
    files: list[Path]  # The dataset, unless no question was kept, and the page for review.
    kept: dict[str, int]  # By category.
    dropped: dict[str, int]  # By reason.
    errors: list[str]  # Of calls that failed. The same command retries them.
    spent: list[Usage]  # By this call.
    estimates: list[Estimate]  # Of a dry run, which leaves the rest empty.

    @property
    def ok(self) -> bool:
        return bool(self.kept or self.estimates) and not self.errors


class _Written(Document):
    sha256: str


@showing(commands.MakeQuestions)
def make_questions(
    log: str | Path,
    output: str | Path,
    *,
    progress: Progress | None = None,
    **options: "Unpack[keywords.MakeQuestions]",
) -> MadeQuestions:
    """Write a JSONL dataset of model-written questions about a chat log.

    `llm_model` writes, and `qa_model` and `judge_model` check.
    """
    given = commands.MakeQuestions.of(log=log, output=output, **options)
    return QuestionPlan(given).carry_out(progress)


class QuestionPlan(CommandPlan[MadeQuestions]):
    options: commands.MakeQuestions

    def __init__(self, options: commands.MakeQuestions) -> None:
        self.options = options = options.with_defaults(output_dir=options.output.parent)
        if not options.llm_model:
            raise InputError("Name the model that writes the questions with --llm-model.")
        names = (options.llm_model, options.qa_model, options.judge_model)
        self.models = [options.model(name or options.llm_model) for name in names]
        self._log = _sample(
            read_log(options.log, options.columns, options.date_order, options.user), options
        )
        count = options.per_conversation
        self._passages = {name: passages(turns, count) for name, turns in self._log.items()}
        workspace = Workspace(options.folder, create=False)
        self._note = workspace.root / "questions" / digest(options.output.name)
        _refuse_to_replace_edits(options.output, self._note)

    def _forecast(self, gateway: Gateway) -> list[Estimate]:
        return _forecast(self._passages, self.models, gateway)

    def _dry_result(self, estimates: list[Estimate]) -> MadeQuestions:
        return MadeQuestions([], {}, {}, [], [], estimates)

    def run(self, progress: Progress) -> MadeQuestions:
        plan, models, note = self._passages, self.models, self._note
        with open_runtime(self.options, models, [f"questions-{note.name}"], progress) as runtime:
            progress.expect(_LABEL, "conversations", len(plan))
            runtime.gateway.share_among(len(plan))
            outcomes = parallel_map(
                lambda name: _ask_about(name, plan[name], models, runtime),
                plan,
                runtime.gateway.max_concurrency,
                always_threads=True,
            )
        candidates = _without([each for found, _ in outcomes for each in found], self.options.drop)
        return MadeQuestions(
            files=_write(self.options.output, note, self._log, candidates, models[0].name),
            kept=dict(Counter(each.draft.category for each in candidates if not each.objection)),
            dropped=dict(Counter(each.objection for each in candidates if each.objection)),
            errors=[error for _, errors in outcomes for error in errors],
            spent=progress.spent.totals(),
            estimates=[],
        )


def _sample(log: Log, experiment: Experiment) -> Log:
    """A larger sample holds the smaller one, so that it reuses its calls."""
    shuffled = sorted(log, key=lambda name: random.Random(f"{experiment.seed} {name}").random())
    return {name: log[name] for name in sorted(shuffled[: experiment.sample_size])}


def _ask_about(
    name: str, plan: Sequence[Passage], models: Sequence[ModelSpec], runtime: Runtime
) -> tuple[list[Candidate], list[str]]:
    """One conversation's questions and errors."""
    errors: list[str] = []

    def draft(passage: Passage) -> list[Draft]:
        try:
            return passage.draft(writer)
        except (ItemError, TransientError) as error:
            errors.append(describe_failure("write", error))
            return []

    def check(numbered: tuple[int, Draft, Passage]) -> Candidate:
        number, drafted, passage = numbered
        question_id = f"{name}:{number}"
        try:
            objection = checker.objection(question_id, drafted, passage)
        except (ItemError, TransientError) as error:
            errors.append(describe_failure("check", error))
            objection = "its check failed"
        return Candidate(question_id, name, drafted, objection)

    gateway, folder = runtime.gateway, runtime.workspace.journal_folder(_LABEL, name)
    with retrying_scope(gateway, folder, "questions", lambda: bool(errors)) as scope:
        writer, reader, judge = (ChatModel(scope, model) for model in models)
        checker = Checker(reader, judge, JSONL.rules.load_prompts())
        numbered, first = [], 1  # Ids stay the same when a passage that had failed is added.
        for passage, drafts in zip(plan, parallel_map(draft, plan, gateway.fan_out), strict=True):
            numbered += [(number, each, passage) for number, each in enumerate(drafts, first)]
            first += passage.count
        candidates = parallel_map(check, numbered, gateway.fan_out)
    runtime.progress.advance(_LABEL, "conversations")
    return candidates, errors


def _without(candidates: Sequence[Candidate], drop: Sequence[str]) -> list[Candidate]:
    """Less the questions that the user names, and those that repeat an earlier one."""
    ids = {each.id for each in candidates}
    if unknown := [each for each in drop if each not in ids]:
        raise InputError(f"--drop: no question is '{unknown[0]}'.{did_you_mean(unknown[0], ids)}")
    result, seen = [], set()
    for each in candidates:
        wording = (each.conversation, *each.draft.question.casefold().split())
        objection = each.objection or ("asked twice" if wording in seen else None)
        if not objection:
            seen.add(wording)
        result.append(replace(each, objection="named by --drop" if each.id in drop else objection))
    return result


def _refuse_to_replace_edits(output: Path, note: Path) -> None:
    if not output.exists():
        return
    if output.is_dir():
        raise InputError(f"--output: {output} is a folder. Give the path of a file.")
    written = read_document(note, _Written)
    if not written or written.sha256 != hashlib.sha256(output.read_bytes()).hexdigest():
        raise InputError(
            f"{output} was edited, or was not written by this command, so it is left as it is. "
            "Move it, or choose another --output."
        )


def _write(
    output: Path, note: Path, log: Log, candidates: Sequence[Candidate], model: str
) -> list[Path]:
    review = output.with_name(f"{output.stem}.review.txt")
    write_atomically(review, review_page(log, candidates, model))
    _refuse_to_replace_edits(output, note)
    output.unlink(missing_ok=True)  # A crash must not leave a file that the note disowns.
    if not (lines := dataset_lines(log, candidates, model)):
        return [review]
    write_document(note, _Written(sha256=hashlib.sha256(lines).hexdigest()))
    write_atomically(output, lines)
    return [output, review]


def _forecast(
    plan: Mapping[str, Sequence[Passage]], models: Sequence[ModelSpec], gateway: Gateway
) -> list[Estimate]:
    """As if every question were written, and went through every check."""
    estimates, count = Estimates(gateway), gateway.token_counter(models[0]).count
    judging = count(JSONL.rules.load_prompts().templates["judge"].text) + TOKENS_FOR_A_QUESTION
    for passage in (each for listed in plan.values() for each in listed):
        questions = passage.count
        checks = questions * (2 + len(passage.later))
        short = checks * _SHORT_REPLY_TOKENS
        # The first two answers to a question read the whole passage between them.
        reading = sum(
            count(answer_prompt(each, "")) for each in (passage.turns, [], *passage.later)
        )
        steps = {  # Calls, and tokens in and out.
            "write": (1, count(passage.prompt), questions * TOKENS_FOR_A_QUESTION),
            "answer": (checks, questions * (reading + TOKENS_FOR_A_QUESTION), short),
            "judge": (checks, checks * judging, short),
        }
        for model, (step, (calls, read, written)) in zip(models, steps.items(), strict=True):
            usage = Usage(
                model="", operation=step, calls=calls, input_tokens=read, output_tokens=written
            )
            estimates.add(_LABEL, step, [model.book(usage)])
    return estimates.totals()
