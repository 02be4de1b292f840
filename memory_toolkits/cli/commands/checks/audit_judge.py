"""`memtk audit-judge`."""

import argparse
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from memory_toolkits.cli.answer_options import add_shared_options
from memory_toolkits.cli.printing import say
from memory_toolkits.scoring.probes import Agreement, ErrorRate

if TYPE_CHECKING:
    from memory_toolkits.workflows.audit import JudgeAudit

_MOST_ERRORS_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--probes", type=int, default=50, metavar="N", help="probes of each kind (default 50)")
    add("--second-judge", metavar="MODEL", help="also audit this one, and compare the two")
    lines = "JSON Lines of question_id, hypothesis and label, to compare verdicts with"
    add("--labels", type=Path, metavar="FILE", help=lines)
    add_shared_options(parser, needs_judge=True)


def run(args: argparse.Namespace) -> int:
    from memory_toolkits.cli.experiment import experiment_from
    from memory_toolkits.cli.outcome import FINISHED_WITH_FAILURES, dry_run, say_spending, watched
    from memory_toolkits.workflows.audit import AUDIT_FILE, plan_audit, run_audit
    from memory_toolkits.workflows.judging import forecast_judging

    experiment = experiment_from(args)
    plan = plan_audit(experiment, args.probes, args.second_judge, args.labels)
    if args.dry_run:
        judges = plan.judges.items()
        return dry_run(experiment, lambda gateway: forecast_judging(gateway, judges, plan.cases))
    with watched() as progress:
        audit = run_audit(plan, experiment, progress)
    _print(audit)
    say_spending(progress)
    say(f"Wrote {Path(experiment.output_dir or '.') / AUDIT_FILE}.")
    return FINISHED_WITH_FAILURES if audit.errors else 0


def _print(audit: "JudgeAudit") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(markup=False, highlight=False, emoji=False)
    faults = {a.kind: "false reject" if a.is_right else "false accept" for a in audit.answers}
    for name, report in audit.judges.items():
        figures = (Column(h, justify="right") for h in ("Count", "Rate", "95% interval", "Failed"))
        table = Table("Probe", "Error", *figures, box=box.SIMPLE_HEAD, pad_edge=False)
        for kind, rate in report.by_kind.items():
            table.add_row(kind, faults[kind], *_cells(rate))
        table.add_section()
        table.add_row("all wrong", "false accept", *_cells(report.false_accept))
        table.add_row("all right", "false reject", *_cells(report.false_reject))
        say(f"Judge {name} on {audit.settings['dataset']}")
        if report.by_kind:
            console.print(table)
        if report.agreement_with_labels:
            say(f"Agreement with the labels: {_describe(report.agreement_with_labels)}.")
    if audit.agreement_between_judges:
        say(f"Agreement between the judges: {_describe(audit.agreement_between_judges)}.")
    if audit.errors:
        say(f"Failed verdicts, which count in no figure: {len(audit.errors):,}.")
        for error, count in Counter(audit.errors).most_common(_MOST_ERRORS_SHOWN):
            say(f"  {count:,} x {error}")
        say("The same command retries these and nothing else.")


def _cells(rate: ErrorRate) -> list[str]:
    return [
        f"{rate.errors}/{rate.judged}",
        "-" if rate.rate is None else f"{rate.rate:.3f}",
        "-" if rate.interval is None else "{:.3f}-{:.3f}".format(*rate.interval),
        str(rate.failed),
    ]


def _describe(agreement: Agreement) -> str:
    if agreement.raw is None:
        return "unknown, as no answer has both verdicts"
    kappa = "undefined" if agreement.kappa is None else f"{agreement.kappa:.3f}"
    return f"{agreement.raw:.3f} of {agreement.compared:,} answers, Cohen's kappa {kappa}"
