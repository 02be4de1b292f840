"""The commands that test a judge, a layer or a model."""

from collections import Counter
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from memory_toolkits.cli.outcome import FINISHED_WITH_FAILURES, carry_out, say_spending
from memory_toolkits.cli.process import say
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.planning import commands
from memory_toolkits.planning.layer_choices import lone_build
from memory_toolkits.scoring.probes import Agreement, ErrorRate
from memory_toolkits.stages.progress import Progress
from memory_toolkits.workflows import conformance
from memory_toolkits.workflows.audit import AUDIT_FILE, AuditPlan, JudgeAudit
from memory_toolkits.workflows.model_check import check_models

_MOST_ERRORS_SHOWN = 5
_MARKS = {True: "ok  ", False: "FAIL", None: "note"}
_UNUSABLE = 1


def audit_judge(**given: Any) -> int:
    def show(audit: JudgeAudit, progress: Progress) -> int:
        _print(audit)
        say_spending(progress)
        say(f"Wrote {options.folder / AUDIT_FILE}.")
        return FINISHED_WITH_FAILURES if audit.errors else 0

    options = commands.AuditJudge.of(**given)
    return carry_out(AuditPlan, options, show)


def _print(audit: JudgeAudit) -> None:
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


def check_layer(**given: Any) -> int:
    options = commands.CheckLayer.of(**given)
    if "://" in (name := options.layer):
        options = options.changed(layer="Remote", set={"url": name})
    failures = 0
    with Gateway(options) as gateway:
        build = lone_build(options, options.layer, gateway)
        for check in conformance.check_layer(build.layer, build.config, gateway):
            failures += check.problem is not None
            verdict = (
                f"FAIL  {check.name}: {check.problem}" if check.problem else f"ok    {check.name}"
            )
            say(*verdict.split("\n"))
        calls = sum(usage.calls for usage in gateway.spent.totals())
    outcome = f"fails {failures} of the checks" if failures else "passes"
    made = "" if build.outside_system else f" Chat calls made: {calls}."
    say(f"{name if '://' in name else build.name} {outcome}.{made}")
    return FINISHED_WITH_FAILURES if failures else 0


def check_model(**given: Any) -> int:
    statuses = []
    for report in check_models(commands.CheckModel.of(**given)):
        say(report.model)
        for finding in report.findings:
            say(f"{_MARKS[finding.ok]}  {finding.name}: {finding.detail}")
        for title, wanted in (("can run", True), ("cannot run", False)):
            if layers := [layer for layer, can in report.layers.items() if can is wanted]:
                say(f"Layers that {title} on it: {', '.join(layers)}.")
        if report.dollars:
            say(f"This check cost ${report.dollars:.6f}.")
        if not report.ok:
            statuses.append(FINISHED_WITH_FAILURES if report.findings[0].ok else _UNUSABLE)
    return min(statuses, default=0)
