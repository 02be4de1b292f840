"""The table options, the LaTeX and the figures."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from memory_toolkits.planning.experiment import TableOptions
from memory_toolkits.report import Leaderboard
from tests.support.harness import MODELS, layer_flags
from tests.support.runs import hits, make_run


def sweep():
    def run(layer, k, right):
        return make_run(f"{layer}{k}", hits(right), label=layer, layer=layer, settings={"top_k": k})

    return [run("Alpha", 5, 4), run("Alpha", 10, 15), run("Beta", 5, 14)]


def paper_table(folder):
    return (Path(folder) / "leaderboard.md").read_text().split("## Layers by")[1].split("## ")[0]


def test_columns_order_names_and_digits_are_the_users(tmp_path):
    table = TableOptions.of(
        table_column=["overall", "ODD", "context_tokens"],
        table_row="Beta",
        table_order="rank",
        table_name=["Alpha top_k=10=Ours (k=10)", "Alpha=Small", "odd=Odd ones", "judge=GPT"],
        percent=True,
    )
    board = Leaderboard(sweep(), table=table)
    board.write(tmp_path)
    assert board.unknown_table_names(table) == []
    assert "in percent on 120 questions of Made-up, from 6 histories" in paper_table(tmp_path)
    assert "judged by GPT." in paper_table(tmp_path)
    assert paper_table(tmp_path).strip().splitlines()[-5:] == [
        "| Layer | Overall | Odd ones | Context tokens |",
        "| --- | --: | --: | --: |",
        "| Beta | 72.5† | 70.0 | 110 |",
        "| Ours (k=10) | **77.5** | **75.0** | 110 |",
        "| Small top_k=5 | 22.5 | 20.0 | 110 |",
    ]


def test_a_row_that_ties_with_the_best_is_marked(tmp_path):
    near = hits(15)
    near[0][0] = 0.0
    Leaderboard([make_run("A", hits(15)), make_run("B", near), make_run("C", hits(2))]).write(
        tmp_path
    )
    overall = re.findall(r"(\S+) \|$", paper_table(tmp_path), flags=re.MULTILINE)[2:]
    assert overall == ["**0.775**", "0.767†", "0.125"]


def test_the_folder_keeps_the_options_and_a_wrong_name_changes_nothing(memtk, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    Path("paper.toml").write_text(
        'percent = true\ntable_names = { NaiveRAG = "RAG", Gone = "x" }\n'
    )
    command = ["run", "paper.toml", *layer_flags("NaiveRAG"), *MODELS, "--max-questions", 1]
    status, output = memtk(*command)
    assert status == 0 and "nothing in the tables is called 'Gone'" in output
    assert memtk("report", "runs", "--digits", 0)[0] == 0
    assert re.search(r"\| RAG \| \*\*\d+\*\* \|", before := paper_table("runs"))
    status, output = memtk("report", "runs", "--table-column", "Overal")
    assert status == 2 and "Did you mean 'Overall'" in output
    assert memtk("report", "runs")[0] == 0 and paper_table("runs") == before
    assert memtk("report", "runs", "--reset-table")[0] == 0
    assert memtk("report", "runs")[0] == 0 and "| NaiveRAG |" in paper_table("runs")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="There is no pdflatex on PATH.")
def test_the_latex_compiles_whatever_the_names(tmp_path):
    names = ["[a] b", "*c", r"_d $ 5% & \x {y} ~z^ #1 <|>"]
    runs = [make_run(name + data, hits(5), dataset=data) for name in names for data in names[::2]]
    Leaderboard(runs).write(tmp_path)
    (tmp_path / "main.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{leaderboard}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "main.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:]


@pytest.mark.slow
def test_figures_are_vectors_at_a_columns_width_with_one_colour_for_a_layer(tmp_path):
    Leaderboard(sweep()).write(tmp_path, plots=True)
    for name in ("scores", "categories", "cost", "latency", "sweep-top_k"):
        pdf = (tmp_path / "plots" / f"{name}.pdf").read_bytes()
        assert b"/MediaBox [ 0 0 237.6 " in pdf
        assert b"/Subtype /Image" not in pdf and b"/Type3" not in pdf
        drawing = (tmp_path / "plots" / f"{name}.svg").read_text()
        colours = set(re.findall(r"#(?!(..)\1\1)(\w{6});", drawing))
        assert {colour for _, colour in colours} == {"2f6bd8", "d06a10"}
