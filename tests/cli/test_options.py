"""Flags, file keys, Python keywords and the reference all come from one declaration."""

import inspect
import json
import pydoc
from pathlib import Path

import pytest

import memory_toolkits as mt
from memory_toolkits.cli.commands import COMMANDS, command_reference, python_reference
from memory_toolkits.datasets import sample_path
from memory_toolkits.planning import commands
from tests.support.harness import scripted_replies

FUNCTIONS = {name: name.replace("-", "_") for name in COMMANDS}
FUNCTIONS |= {"report": "leaderboard", "mcp": "mcp_server"}
FUNCTIONS = {name: function for name, function in FUNCTIONS.items() if function in mt.__all__}
MODELS = {"llm_model": "gpt-4o-mini", "embedder": "text-embedding-3-small"}
SAMPLE = {"dataset_type": "LoCoMo", "dataset_path": "sample"}
LOG = "conversation,time,role,Body\nada,2024-03-01 10:00,user,I moved to Porto.\n"


def with_every_flag(command, *arguments, **values):
    """Calls the command's function with `values`, and with each other flag at its default."""
    flags = {each.keyword: each.default for each in COMMANDS[command].offered() if each.flag}
    assert values.keys() <= flags.keys()
    return getattr(mt, FUNCTIONS[command])(*arguments, **flags | values)


@pytest.mark.parametrize("command", FUNCTIONS)
def test_a_function_shows_each_flag_of_its_help(memtk, command):
    function, usage = getattr(mt, FUNCTIONS[command]), memtk(command, "--help")[1]
    lines = (line.split()[0] for line in usage.splitlines() if line.startswith("  --"))
    keywords = {flag.removeprefix("--").replace("-", "_") for flag in lines}
    assert keywords or command == "remove"
    assert keywords <= inspect.signature(function).parameters.keys()
    assert [name for name in keywords if f"    {name}: " not in function.__doc__] == []


def test_python_takes_every_flag_of_the_stages_and_results(memtk, server):
    server.reply = scripted_replies
    Path("rag.json").write_text("{}")
    layer = {"memory_type": "NaiveRAG", "config_path": "rag.json", **MODELS, **SAMPLE}
    judged = {"dataset_type": "LoCoMo", "judge_model": "gpt-4o-mini"}
    first = json.loads(sample_path("LoCoMo").read_text("utf-8"))[0]["sample_id"]
    assert with_every_flag("run", **layer, trajectory=first, dry_run=True).estimates
    assert not server.requests and not Path("runs").exists()

    assert with_every_flag("construct", **layer).ok
    [found] = with_every_flag("search", **layer, max_questions=1).files
    [row] = with_every_flag("evaluate", search_results_path=found, **judged).leaderboard.rows
    question = json.loads(Path("questions.jsonl").read_text().splitlines()[0])["question_id"]
    Path("mine.jsonl").write_text(json.dumps({"question_id": question, "hypothesis": "Porto"}))
    requests, judged = len(server.requests), judged | SAMPLE | {"dry_run": True}
    assert with_every_flag("score", predictions="mine.jsonl", **judged).estimates
    assert with_every_flag("audit-judge", **judged).estimates
    extractor = {"extractor_model": "gpt-4o-mini", "output_dir": "facts", "dry_run": True}
    assert with_every_flag("extract", **extractor, **SAMPLE)[0].estimates
    assert len(server.requests) == requests

    assert with_every_flag("report", ".", output_dir="table").rows
    assert Path("table/report.html").exists()
    assert question in with_every_flag("explain", ".", question, memory_type="NaiveRAG")
    assert with_every_flag("compare", ".", ".", max_drop="f1=0.1", all_questions=True).changes
    assert not with_every_flag("remove", ".", row.run_id).rows


def test_python_takes_every_flag_of_the_other_commands(memtk, server):
    Path("log.csv").write_text(LOG)
    log = {"column": "text=Body", "llm_model": "gpt-4o-mini", "dry_run": True}
    assert with_every_flag("make-questions", "log.csv", output="own.jsonl", **log).estimates
    assert with_every_flag("backfill", "log.csv", data_dir="memories", **log | MODELS).estimates
    assert not server.requests
    assert with_every_flag("check-model", **MODELS).model == ", ".join(MODELS.values())
    with pytest.raises(mt.InputError, match="Give one source of examples"):
        with_every_flag("train-extractor", base_model="a/b", output_dir="trained")
    pytest.importorskip("mcp")
    assert with_every_flag("mcp", data_dir="memories", user="ada", **MODELS).run


def test_keywords_override_a_file_as_flags_do(tmp_path):
    file = tmp_path / "experiment.toml"
    file.write_text(
        'extra_metric = "meteor"\nset = { a = 1 }\n[[layers]]\nmemory_type = "NaiveRAG"\n'
        'label = "mine"\n[[layers]]\nmemory_type = "Oracle"\n'
    )
    options = commands.Run.of(file, memory_type="naiverag", set="b=[2]", qa_model="x, y")
    assert [entry.label for entry in options.layers] == ["mine"]
    assert (options.set, options.extra_metrics) == ({"a": 1, "b": [2]}, ["meteor"])
    assert options.grid == {"qa_model": ["x", "y"]}
    with pytest.raises(mt.InputError, match="not both"):
        mt.run(trajectory="a", trajectories=["b"])


def test_a_bad_value_is_named_by_its_flag(memtk):
    status, output = memtk("run", "--max-concurrency", "0", "--top-k", "0")
    assert status == 2
    assert "--max-concurrency: " in output and "--top-k: should be at least 1" in output


@pytest.mark.parametrize("name", ["prices", "prices_path"])
def test_a_live_memory_takes_both_names_for_prices(server, tmp_path, name):
    with pytest.raises(mt.InputError, match=r"missing\.toml"):
        mt.LiveMemory(tmp_path, "ada", **MODELS, **{name: tmp_path / "missing.toml"})
    assert "max_cost: stop before" in pydoc.render_doc(mt.LiveMemory)
    assert inspect.signature(mt.LiveMemory).parameters["max_concurrency"].default == 16


def test_a_dry_run_refuses_two_tables_with_one_name(memtk):
    table = '[models.{0}]\nname = "same"\nbase_url = "http://127.0.0.1:{1}/v1"\n'
    Path("models.toml").write_text(table.format("a", 1) + table.format("b", 2))
    flags = ("--memory-type", "FullContext", "--models", "models.toml", "--no-judge")
    status, output = memtk("run", *flags, "--qa-model", "a,b", "--dry-run")
    assert status == 2 and "'same' is the name of both" in output


def test_the_references_name_every_command_and_function():
    flags, python = "\n".join(command_reference()), "\n".join(python_reference())
    assert all(f"## memtk {name}\n" in flags for name in COMMANDS)
    assert "| `--max-concurrency N` | requests in flight (default 16) |" in flags
    assert all(f"## {name}\n" in python for name in (*FUNCTIONS.values(), "LiveMemory"))
    assert "- `dry_run`: " in python
