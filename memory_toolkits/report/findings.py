"""A ranking's result in one sentence, which claims no more than its tests do."""

from collections.abc import Sequence

from memory_toolkits.report import formatting as fmt
from memory_toolkits.report.groups import Group
from memory_toolkits.report.rows import Row

_MOST_NAMED = 3
_FEW_HISTORIES = 10


def is_tested(group: Group) -> bool:
    return any(test.p_value is not None for test in group.comparisons)


def unbeaten(group: Group) -> list[Row]:
    """The other ranked rows that no test puts below the first."""
    own = (test for test in group.comparisons if test.first == group.rows[0].run_id)
    beaten = {test.second for test in own if test.significant and test.difference > 0}
    return [row for row in group.rows[1:] if row.rank and row.run_id not in beaten]


def finding(group: Group) -> str:
    if not (ranked := [row for row in group.rows if row.rank]):
        unfinished = any(row.status == "incomplete" for row in group.rows)
        return "No row is ranked yet." if unfinished else "No row is ranked."
    best, *others = ranked
    tied = unbeaten(group)
    clauses = [_lead(group, others, tied), _controls(group), _cost(best, tied or others)]
    if left_out := sum(not (row.rank or row.control) for row in group.rows):
        clauses.append(f"{fmt.counted(left_out, 'other row is', 'other rows are')} not ranked")
    return "; ".join(filter(None, clauses)) + "."


def _lead(group: Group, others: Sequence[Row], tied: Sequence[Row]) -> str:
    def score(row: Row) -> str:
        return fmt.fraction(row.metrics[group.metric] or 0.0)

    def named(row: Row) -> str:
        return f"{row.label} ({', '.join([score(row), *row.marks])})"

    best = group.rows[0]
    name, result = best.marked_label, f"{group.main.title} ({score(best)})"
    if not others:
        return f"{name} is the only row ranked by {result}"
    runner_up = named(others[0])
    if not tied:
        rest = f"every other ranked row, the nearest being {runner_up}" if others[1:] else runner_up
        return f"{name} leads on {result}, and the tests put it ahead of {rest}"
    lead = f"{name} {'shares' if others[0].rank == 1 else 'has'} the highest {result}"
    if not is_tested(group):
        return f"{lead}, but one history is too few to test it against {runner_up}"
    rivals = list(map(named, tied))
    if len(rivals) > _MOST_NAMED:
        rivals[_MOST_NAMED - 1 :] = [f"{len(rivals) - _MOST_NAMED + 1} more rows"]
    lead += f", but the tests cannot tell it from {fmt.listed(rivals, 'or')}"
    if beaten := len(others) - len(tied):
        return f"{lead}, and put it ahead of only {fmt.counted(beaten, 'row')}"
    if best.histories < _FEW_HISTORIES:
        return f"{lead}, and {best.histories} histories are too few to show any but a large gap"
    return lead


def _controls(group: Group) -> str:
    """Only where the best row is no better than no memory, or a control that scores below it."""
    labels = {row.run_id: row.label for row in group.rows}
    floors = {row.run_id for row in group.rows if row.layer == "NoMemory"}
    own = (test for test in group.control_comparisons if test.first == group.rows[0].run_id)
    near = [
        test
        for test in own
        if (test.second in floors if test.difference < 0 else not test.significant)
        and test.p_value is not None
    ]
    names = fmt.listed([labels[test.second] for test in near], "or")
    return names and f"the tests do not put it above the control{'s' * bool(near[1:])} {names}"


def _cost(best: Row, rivals: Sequence[Row]) -> str:
    """Beside the cheapest rival. Without prices, the context's size stands for the cost."""
    is_priced = bool(best.dollars) or (best.dollars == 0 and any(row.dollars for row in rivals))
    write = fmt.money if is_priced else fmt.whole
    own, *costs = (row.dollars if is_priced else row.context_tokens for row in (best, *rivals))
    if own is None:
        return ""
    text = f"its run cost {write(own)}" if is_priced else f"its context is {write(own)} tokens"
    known = [(cost, row.label) for cost, row in zip(costs, rivals, strict=True) if cost is not None]
    return f"{text}, against {write(min(known)[0])} for {min(known)[1]}" if known else text
