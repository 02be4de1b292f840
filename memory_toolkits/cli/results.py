"""The commands that read what runs have left in a folder."""

import shlex
from importlib.util import find_spec
from typing import Any

from memory_toolkits import api
from memory_toolkits.cli.outcome import FINISHED_WITH_FAILURES
from memory_toolkits.cli.process import say
from memory_toolkits.core.errors import missing_extra
from memory_toolkits.planning import commands
from memory_toolkits.report.formatting import counted
from memory_toolkits.workflows.folders import write_leaderboard
from memory_toolkits.workflows.verification import CANNOT_PROVE

GATE_SHUT = 4
_MOST_QUESTIONS = 10


def report(**given: Any) -> int:
    options = commands.Report.of(**given)
    output_dir = options.output_dir or options.folders[0]
    can_plot = find_spec("matplotlib") is not None
    leaderboard, _ = write_leaderboard(output_dir, options, plots=can_plot)
    leaderboard.print()
    say(f"Wrote the leaderboard to {output_dir}; open {output_dir / 'report.html'}.")
    if not can_plot:
        say(f"No figures: {missing_extra('matplotlib', 'plots')}")
    is_whole = all(row.status != "incomplete" for row in leaderboard.rows)
    return 0 if is_whole else FINISHED_WITH_FAILURES


def explain(**given: Any) -> int:
    say(*api.explain(**given).split("\n"))
    return 0


def memories(**given: Any) -> int:
    found = api.memories(given.pop("output_dir"), **given)
    for number, memory in enumerate(found, start=1):
        sources = "unknown" if memory.source_ids is None else ", ".join(memory.source_ids) or "none"
        is_scored = "query" in given and memory.score is not None
        score = f"; score {memory.score:.3f}" if is_scored else ""
        say(f"{number}. Turns: {sources}{score}{'; not ranked' * (not memory.ranked)}")
        say(*(f"    {line}" for line in memory.shown.splitlines()))
    say(f"{counted(len(found), 'memory', 'memories')}.")
    return 0


def compare(**given: Any) -> int:
    found = api.compare(**given)
    lines = []
    for each in found.changes:
        test = "not tested" if each.p_value is None else f"paired p = {each.p_value:.3f}"
        lines.append(
            f"{each.label}: {each.metric} {each.base:.3f} -> {each.new:.3f} "
            f"({each.new - each.base:+.3f}, {test}) on {each.questions:,} questions; "
            f"{len(each.lost):,} lost, {len(each.gained):,} gained"
        )
        for word, questions in (("lost  ", each.lost), ("gained", each.gained)):
            shown = questions if "all_questions" in given else questions[:_MOST_QUESTIONS]
            lines += [f"  {word}  {q.question_id}  {q.question[:100]}" for q in shown]
            if more := len(questions) - len(shown):
                lines.append(f"  {word}  and {more:,} more; --all-questions lists them")
    lines += [f"Note: {note}" for note in found.notes]
    lines += [f"FAIL: {failure}" for failure in found.failures]
    lines += ["PASS: every row is within the limits."] if "max_drop" in given and found.ok else []
    say(*lines)
    return 0 if found.ok else GATE_SHUT


def export(**given: Any) -> int:
    made = api.export(**given)
    say(f"Wrote {counted(made.rows, 'row')} to {made.path}.", *made.licences)
    say(f"Anyone can check it, without a key: memtk verify {shlex.quote(str(made.path))}")
    return 0


def verify(**given: Any) -> int:
    found = api.verify(**given)
    if not found.ok:
        say(f"MISMATCH: {found.difference}")
        return FINISHED_WITH_FAILURES
    say(
        f"No difference in {counted(found.scores, 'score')}, or in the totals, tests and costs of "
        f"{counted(found.rows, 'row')}."
    )
    if names := ", ".join(f"{name} ({count:,})" for name, count in found.unchecked.items()):
        say(f"NOT CHECKED, since they need a model, a plug-in or unrecorded data: {names}.")
    say(*found.licences, CANNOT_PROVE)
    return 0


def remove(**given: Any) -> int:
    api.remove(**given).print(details=False)
    kept = "Removed. Its paid work is kept, so its command would bring the row back at no cost."
    purged = "Removed, with the memories and replies that no other row uses."
    say("", purged if given.get("purge") else kept)
    return 0
