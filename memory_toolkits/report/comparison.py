"""What changed between two folders' results or two rows, and whether that is within a limit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from memory_toolkits.core.errors import InputError, did_you_mean
from memory_toolkits.core.results import QuestionResult, RunResult
from memory_toolkits.core.storage import digest
from memory_toolkits.report.caveats import BASIS_TITLES
from memory_toolkits.report.labels import differences
from memory_toolkits.report.leaderboard import Leaderboard
from memory_toolkits.report.pooling import pool_runs
from memory_toolkits.report.rows import Row
from memory_toolkits.report.scores import QuestionKey, results_of, score
from memory_toolkits.scoring.statistics import paired_p_value

_ROUNDING = 1e-9
# Rows pair up under the first of these that leaves no doubt.
_IDENTITIES: tuple[Callable[[Row], object], ...] = (
    lambda row: row.run_id,
    lambda row: (row.dataset, row.label),
    lambda row: (row.dataset, row.layer, row.settings.get("top_k"), row.terms["qa_model"]),
    lambda row: (row.dataset, row.layer),
)


@dataclass(frozen=True)
class Change:
    """One metric of one pair of rows, on the questions that both have scored."""

    label: str
    metric: str
    questions: int
    base: float
    new: float
    p_value: float | None  # None: not tested.
    lost: list[QuestionResult]  # Above one half before, and no longer. As the new row has them.
    gained: list[QuestionResult]


@dataclass
class Changes:
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # Why the gate is shut. Empty without limits.

    @property
    def ok(self) -> bool:
        return not self.failures


class _Side:
    def __init__(self, runs: Sequence[RunResult], only: str | None) -> None:
        self.runs = {pool.mean.run_id: pool.mean for pool in pool_runs(runs)}
        rows = Leaderboard(runs).rows
        rows = [self._named(rows, only)] if only is not None else rows
        by_age = sorted(rows, key=lambda row: row.provenance.get("last_run", ""))
        # An edit to code, prompts or data leaves the earlier row in the folder.
        current = {self._place(row): row.run_id for row in by_age}
        self.rows = [row for row in rows if row.run_id in current.values()]
        commands = {_subject(row): row.provenance.get("invocation") for row in by_age}
        self.newest = [
            row for row in self.rows if row.provenance.get("invocation") == commands[_subject(row)]
        ]

    def _named(self, rows: Sequence[Row], name: str) -> Row:
        found = [row for row in rows if name in (row.run_id, row.label)] or [
            row for row in rows if name.casefold() == self.runs[row.run_id].label.casefold()
        ]
        if len(found) != 1:
            listed = "".join(f"\n  {row.run_id}  {row.screen_label}" for row in found or rows)
            problem = "Several rows are" if found else "No row is"
            raise InputError(f"{problem} called '{name}'. Give one of these ids or labels:{listed}")
        return found[0]

    def _place(self, row: Row) -> str:
        return digest(_subject(row), self.runs[row.run_id].label, row.settings)

    def scored(self, row: Row) -> dict[QuestionKey, QuestionResult]:
        results = results_of(self.runs[row.run_id])
        return {(name, q.question_id): q for name, q in results if q.error is None}


def compare_runs(
    base_runs: Sequence[RunResult],
    new_runs: Sequence[RunResult],
    max_drop: Mapping[str, float],
    names: tuple[str, str] | None = None,
) -> Changes:
    """`names` are the labels or ids of one row on each side. Without them, rows are paired up."""
    first, second = names or (None, None)
    base, new, found = _Side(base_runs, first), _Side(new_runs, second), Changes()
    known = {name.casefold(): name for row in base.rows for name in row.samples}
    for name in max_drop:
        if name.casefold() not in known:
            raise InputError(
                f"--max-drop: no row of the base has the metric '{name}'."
                f"{did_you_mean(name, known.values())} It has {', '.join(known.values())}."
            )
    limits = {known[name.casefold()]: limit for name, limit in max_drop.items()}
    pairs, gone, left_over = _pair(base.rows, new.newest)
    if names:
        pairs, gone, left_over = [(base.rows[0], new.rows[0])], [], []
        differing = ", ".join(differences(*(s.runs[s.rows[0].run_id] for s in (base, new))))
        found.notes += [f"The two rows differ in {differing}."] if differing else []
    compared = {_subject(row) for _, row in pairs}
    older_pairs, gone, added = _pair(gone, [row for row in new.rows if row not in new.newest])
    pairs += older_pairs
    if not pairs:
        listed = ("; ".join(f"{r.label} on {r.dataset}" for r in s.rows) for s in (base, new))
        raise InputError(
            "No row of the base has exactly one partner of its dataset and layer. The base has "
            "{}. The new folder has {}.".format(*listed)
        )
    problems = [f"{row.label} has no partner among the new rows." for row in gone]
    problems += [
        f"{row.label} is the newest row of its layer, and no one row of the base matches it."
        for row in left_over
        if _subject(row) not in compared and any(_subject(row) == _subject(o) for _, o in pairs)
    ]
    found.notes += [f"{row.label} has no partner in the base." for row in (*left_over, *added)]
    for side, rows in (("base", base.rows), ("new", new.rows)):
        unsound = (row for row in rows if row.status == "incomplete" or row.doubts)
        problems += [f"The {side} row {row.marked_label} cannot be relied on." for row in unsound]
    for old, row in pairs:
        for name, before in old.terms.items():
            if before != (after := row.terms.get(name)):
                # The answerer may be what is being tried. The other terms are the yardstick.
                is_yardstick = name != "qa_model" and before and after
                (problems if is_yardstick else found.notes).append(
                    f"{row.label}: the {BASIS_TITLES.get(name, name)} differs between the two "
                    f"runs ({before or 'none'}, then {after or 'none'})."
                )
        if sides := [name for name, each in (("base", old), ("new", row)) if each.answers_itself]:
            found.notes.append(f"{row.label}: own answers in the {' and the '.join(sides)} run.")
        if missing := len(base.scored(old).keys() - new.scored(row).keys()):
            problems.append(f"{row.label} lacks {missing:,} of the base's scored questions.")
        for metric in _metrics(base.runs[old.run_id], old, row, limits):
            change = _change(base, old, new, row, metric)
            found.changes += [change] if change else []
            if change is None:
                problems.append(f"{row.label} has no {metric} to compare.")
            elif (drop := change.base - change.new) > limits.get(metric, 1) + _ROUNDING:
                problems.append(
                    f"{row.label}: {metric} fell by {drop:.3f}; the limit is {limits[metric]:g}."
                )
    (found.failures if limits else found.notes).extend(problems)
    return found


def _subject(row: Row) -> tuple[object, ...]:
    return row.dataset, row.provenance.get("dataset_file"), row.layer


def _metrics(run: RunResult, old: Row, new: Row, limits: Mapping[str, float]) -> Iterator[str]:
    """The main metric that both rows have, and those with a limit."""
    ranking = [name for tier in run.scoring.ranking for name in tier]
    names = [*ranking, "evidence_recall", "context_recall"]
    main = [name for name in names if name in old.samples and name in new.samples][:1]
    yield from dict.fromkeys([*main, *(name for name in limits if name in old.samples)])


def _pair(
    base: Sequence[Row], new: Sequence[Row]
) -> tuple[list[tuple[Row, Row]], list[Row], list[Row]]:
    pairs, gone, added = [], list(base), list(new)
    for identity in _IDENTITIES:
        for row in list(gone):
            partners = [other for other in added if identity(other) == identity(row)]
            if len(partners) == 1 == sum(identity(other) == identity(row) for other in gone):
                pairs.append((row, partners[0]))
                gone.remove(row)
                added.remove(partners[0])
    return pairs, gone, added


def _change(base: _Side, old: Row, new: _Side, row: Row, metric: str) -> Change | None:
    scoring, before, after = base.runs[old.run_id].scoring, base.scored(old), new.scored(row)
    described = scoring.metrics[metric]
    name = described.of or metric
    values = {
        key: (first, second)
        for key in before
        if key in after
        and (first := before[key].metrics.get(name)) is not None
        and (second := after[key].metrics.get(name)) is not None
    }
    means = [
        score(each.scoring, [(0, side[key]) for key in values]).metrics.get(metric)
        for each, side in ((base.runs[old.run_id], before), (new.runs[row.run_id], after))
    ]
    if means[0] is None or means[1] is None:
        return None
    repeats = (each.repeat_scores.get(metric, ()) for each in (old, row))
    p_value = paired_p_value([b - a for a, b in values.values()], [t for t, _ in values], *repeats)
    return Change(
        row.label,
        metric,
        len(values),
        means[0],
        means[1],
        None if described.of else p_value,  # The test is of a plain mean.
        lost=[after[key] for key, (first, second) in values.items() if first > 0.5 >= second],
        gained=[after[key] for key, (first, second) in values.items() if second > 0.5 >= first],
    )
