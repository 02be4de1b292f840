"""`memtk compare`"""

import argparse
from contextlib import suppress
from pathlib import Path

from memory_toolkits.cli.printing import say

GATE_SHUT = 4
_MOST_QUESTIONS = 10


def _limit(text: str) -> tuple[str, float]:
    metric, _, amount = text.partition("=")
    with suppress(ValueError):
        if 0 <= (limit := float(amount.replace(",", "."))) < 1:
            return metric.strip(), limit
    raise argparse.ArgumentTypeError("should be a metric and a fraction below 1, such as f1=0.02")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base", type=Path, metavar="BASE", help="the --output-dir of the earlier run")
    add("new", type=Path, metavar="NEW", help="that of the later one")
    gate = "exit with status 4 if it falls by more, or a row is incomplete or doubted; repeatable"
    add("--max-drop", type=_limit, action="append", metavar="METRIC=X", help=gate)
    add("--all-questions", action="store_true", help="list every question that flipped")


def run(args: argparse.Namespace) -> int:
    from memory_toolkits import api

    found = api.compare(args.base, args.new, max_drop=dict(args.max_drop or ()))
    lines = []
    for each in found.changes:
        test = "not tested" if each.p_value is None else f"paired p = {each.p_value:.3f}"
        lines.append(
            f"{each.label}: {each.metric} {each.base:.3f} -> {each.new:.3f} "
            f"({each.new - each.base:+.3f}, {test}) on {each.questions:,} questions; "
            f"{len(each.lost):,} lost, {len(each.gained):,} gained"
        )
        for word, questions in (("lost  ", each.lost), ("gained", each.gained)):
            shown = questions if args.all_questions else questions[:_MOST_QUESTIONS]
            lines += [f"  {word}  {q.question_id}  {q.question[:100]}" for q in shown]
            if more := len(questions) - len(shown):
                lines.append(f"  {word}  and {more:,} more; --all-questions lists them")
    lines += [f"Note: {note}" for note in found.notes]
    lines += [f"FAIL: {failure}" for failure in found.failures]
    lines += ["PASS: every row is within the limits."] if args.max_drop and found.ok else []
    say(*lines)
    return 0 if found.ok else GATE_SHUT
