"""Turns runs into the leaderboard and writes its files."""

import logging
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memory_toolkits.core.errors import FatalError, import_extra
from memory_toolkits.core.results import RunResult
from memory_toolkits.core.storage import atomic_file
from memory_toolkits.planning.experiment import TableOptions
from memory_toolkits.report.cited import cited_for, read_cited
from memory_toolkits.report.doubts import doubts_of, lenient_judges
from memory_toolkits.report.formats import documents, exports
from memory_toolkits.report.formats.charts import layer_looks
from memory_toolkits.report.formats.hypotheses import (
    earlier_hypothesis_files,
    hypotheses,
    hypothesis_files,
)
from memory_toolkits.report.formats.notebook import notebook_html
from memory_toolkits.report.formats.page import page
from memory_toolkits.report.formats.paper import (
    PaperTable,
    Style,
    overview_table,
    paper_tables,
    within_group,
)
from memory_toolkits.report.formats.plots import plot_files
from memory_toolkits.report.groups import form_groups
from memory_toolkits.report.labels import unique_labels
from memory_toolkits.report.overview import overview
from memory_toolkits.report.pooling import pool_runs
from memory_toolkits.report.rows import Row, summarise
from memory_toolkits.report.scores import results_of

if TYPE_CHECKING:
    from pandas import DataFrame
    from rich.console import Console

logger = logging.getLogger(__name__)

_OVERVIEW_CSV = "leaderboard.overview.csv"


class Leaderboard:
    """Runs, summed up, ranked and compared. Makes no model call.

    `errata` names an audit of the gold answers; rows then also hold their scores without the
    questions that it rejects. `table` shapes the tables and figures for a paper. `cited` names a
    CSV file of published figures, which are shown under the rows.
    """

    def __init__(
        self,
        runs: Sequence[RunResult],
        *,
        errata: Path | None = None,
        table: TableOptions | None = None,
        cited: Path | None = None,
    ) -> None:
        pools = pool_runs(runs)
        means = [pool.mean for pool in pools]
        self._pools = {pool.mean.run_id: pool for pool in pools}
        self._runs = {run.run_id: run for run in means}
        self._faulty = _faulty_questions(means, errata)
        lenient = lenient_judges(run for pool in pools for run in pool.repeats)
        rows = []
        for pool, label in zip(pools, unique_labels(means), strict=True):
            doubts = dict(ChainMap(*(doubts_of(run, lenient) for run in pool.repeats)))
            rows.append(summarise(pool, label, self._faulty.get(pool.mean.run_id), doubts))
        self._groups = form_groups(rows, self._runs)
        self.rows: list[Row] = [row for group in self._groups for row in group.rows]
        self._cited = read_cited(Path(cited)) if cited else []
        for group in self._groups:
            categories = (name for row in group.rows for name in row.by_category)
            group.cited = cited_for(group.rows[0].dataset, self._cited, categories)
        shown = {each.dataset for group in self._groups for each in group.cited}
        if absent := ", ".join(sorted({each.dataset for each in self._cited} - shown)):
            logger.warning("No row is on %s, so its cited figures are not shown.", absent)
        self._overview = overview(self._groups, self._runs)
        self._looks, self._style = layer_looks(means), Style(table)

    def unknown_table_names(self, table: TableOptions) -> list[str]:
        """A sentence for each name in these options that fits nothing."""
        if not (table.table_rows or table.table_columns or table.table_names):
            return []
        self._paper_tables(style := Style(table))
        return list(style.unknown_names())

    def write(self, output_dir: Path | str, *, plots: bool = False) -> list[Path]:
        """Write the leaderboard's files, each whole or not at all, and return their paths.

        `plots` adds PDF, SVG and PNG files, which take seconds and need the `plots` extra.
        """
        earlier = [*earlier_hypothesis_files(Path(output_dir)), Path(output_dir, _OVERVIEW_CSV)]
        paths = []
        for name, content in chain(self._files(), self._plots() if plots else ()):
            path = Path(output_dir, name)
            try:
                with atomic_file(path) as stream:
                    stream.writelines(
                        [content.encode(errors="replace")] if isinstance(content, str) else content
                    )
            except OSError as error:
                raise FatalError(f"Cannot write {path}: {error.strerror}.") from error
            paths.append(path)
        # A label changes when a variant joins its row, and its old file would mislead.
        for outdated in set(earlier).difference(paths):
            outdated.unlink(missing_ok=True)
        return paths

    def print(self, console: "Console | None" = None, *, details: bool = True) -> None:
        """Show the ranking in the terminal, and with `details` the other tables after it."""
        from rich.console import Console

        from memory_toolkits.report.formats.terminal import print_groups

        print_groups(self._overview_table(), self._groups, console or Console(), details=details)

    def to_json(self) -> str:
        """The text of leaderboard.json."""
        answer_files = hypothesis_files(self.rows, self._runs)
        return exports.leaderboard_json(self._overview, self._groups, answer_files, self._cited)

    def to_frame(self) -> "DataFrame":
        """A pandas DataFrame with the columns of leaderboard.csv."""
        return import_extra("pandas", "pandas").DataFrame(exports.flat_records(self.rows))

    def questions_frame(self) -> "DataFrame":
        """A pandas DataFrame of the lines of questions.jsonl, with a column for each metric."""
        scored = ((line.pop("metrics"), line) for line in self._questions())
        return import_extra("pandas", "pandas").DataFrame(
            [line | (metrics | line) for metrics, line in scored]
        )

    def _repr_html_(self) -> str:
        return notebook_html(self._overview_table(), self._groups)

    def _questions(self) -> Iterator[dict[str, Any]]:
        for row in self.rows:
            for repeat, run in enumerate(self._pools[row.run_id].repeats, start=1):
                yield from exports.question_lines(row, run, repeat, self._faulty.get(row.run_id))

    def _overview_table(self, style: Style | None = None) -> PaperTable | None:
        return overview_table(self._overview, style or Style()) if self._overview else None

    def _paper_tables(self, style: Style) -> tuple[PaperTable | None, list[PaperTable]]:
        return self._overview_table(style), paper_tables(self._groups, self._runs, style)

    def _plots(self) -> Iterator[tuple[str, list[bytes]]]:
        groups = [replace(group, rows=within_group(group, self._runs)) for group in self._groups]
        return ((name, [plot]) for name, plot in plot_files(groups, self._looks, self._style))

    def _files(self) -> Iterator[tuple[str, Iterable[bytes] | str]]:
        """The large ones come in pieces, so that none is ever whole in memory."""
        groups, (first, for_papers) = self._groups, self._paper_tables(self._style)
        answer_files = hypothesis_files(self.rows, self._runs)
        yield "leaderboard.json", self.to_json()
        yield "leaderboard.md", documents.markdown(first, groups, for_papers)
        yield "leaderboard.csv", exports.leaderboard_csv(self.rows)
        if self._overview:
            yield _OVERVIEW_CSV, exports.overview_csv(self._overview)
        yield "leaderboard.tex", documents.latex(first, groups, for_papers)
        yield "questions.jsonl", exports.json_lines(self._questions())
        yield (
            "report.html",
            page(self._overview_table(), groups, self._runs, self._faulty, self._looks),
        )
        for run_id, name in answer_files.items():
            yield name, exports.json_lines(hypotheses(self._runs[run_id]))


def _faulty_questions(runs: Sequence[RunResult], errata: Path | None) -> dict[str, set[str]]:
    if errata is None:
        return {}
    from memory_toolkits.scoring.errata import AUDITED_DATASET, load_errata

    audit = load_errata(Path(errata))
    faulty = {run.run_id: audit.faulty(q for _, q in results_of(run)) for run in runs}
    covered = {run.dataset for run in runs if faulty[run.run_id] or run.dataset == AUDITED_DATASET}
    return {run.run_id: faulty[run.run_id] for run in runs if run.dataset in covered}
