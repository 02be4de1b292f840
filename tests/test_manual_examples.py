"""The manual's `sh` and `python` blocks run, page by page, against the mock server.

A block after `<!-- not run: REASON -->` is left out, and so is a command in NOT_RUN. A block with
`title="NAME"` is saved as that file. Bundled samples stand in for downloads, and the mock server's
models for local ones.
"""

import json
import os
import re
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest

from memory_toolkits.inference_utils.models import Models
from tests.support.harness import REPOSITORY, scripted_replies
from tests.support.logs import question_reply
from tests.support.mock_server import Reply, fill_schema, schema_of

# Installs, downloads, the shell's set-up, and the project's own tests and benchmarks.
NOT_RUN = ("pip ", "memtk download", "source ", "export ", "make ", "python -m benchmarks")
SCRIPTS = {
    "memory_construction.py": "construct",
    "memory_search.py": "search",
    "memory_evaluation.py": "evaluate",
}
SAMPLES = Path("memory_toolkits/datasets/samples")
DOWNLOADS = {
    "realtalk": "realtalk",
    "memora/weekly": "memora",
    "longmemeval_s_cleaned.json": "longmemeval.json",
    "100K-00000-of-00001.parquet": "beam",
    "questions_32k.csv": "personamem/questions_sample.csv",
    "shared_contexts_32k.jsonl": "personamem/shared_contexts_sample.jsonl",
    "friends.parquet": "dialsim.parquet",
}
BLOCK = re.compile(
    r'^(<!-- not run: [^\n]+ -->\n)?```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.M | re.S
)


def examples(page):
    text = page.read_text(encoding="utf-8")
    return [
        (language, title, code)
        for not_run, language, title, code in BLOCK.findall(text)
        if not not_run and "<!-- Generated" not in text
        if title or language in ("sh", "bash", "python")
    ]


PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]


def copy(source, target):
    (shutil.copytree if source.is_dir() else shutil.copy)(source, target)


@pytest.fixture
def clone(tmp_path):
    """What the examples expect in the working directory."""
    for name in ("configs", "examples", SAMPLES):
        copy(REPOSITORY / name, tmp_path / name)
    (facts := tmp_path / "data" / "atommem_facts").mkdir(parents=True)
    for name, sample in DOWNLOADS.items():
        copy(tmp_path / SAMPLES / sample, facts.parent / name)
    locomo = json.loads((tmp_path / SAMPLES / "locomo.json").read_text(encoding="utf-8"))
    for record, name in zip(locomo, ("conv-26", "conv-42"), strict=True):
        record["sample_id"] = name
        turns = record["conversation"]["session_1"]
        results = [{"dia_id": turn["dia_id"], "facts": [turn["text"]]} for turn in turns]
        (facts / f"{name}.json").write_text(json.dumps({"results": results}))
    (facts.parent / "locomo10.json").write_text(json.dumps(locomo))
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def only_the_mock(server, monkeypatch):
    resolve, look_up = Models.resolve, socket.getaddrinfo

    def resolve_to_the_mock(models, name, *arguments, **options):
        if name.startswith(("local:", "vllm:")):
            name = "text-embedding-3-small" if "MiniLM" in name else "gpt-6-luna"
        return resolve(models, name, *arguments, **options)

    def look_up_the_mock(host, port, *arguments, **options):
        assert f"http://{host}:{port}/v1" == server.url, "Mark this example as not run."
        return look_up(host, port, *arguments, **options)

    def reply(body):
        if (scripted := scripted_replies(body)) is None and body.get("tools"):
            tool = body["tools"][0]["function"]
            return Reply(tool_calls=[(tool["name"], fill_schema(tool["parameters"], 0))])
        is_about_a_log = schema_of(body)[0] == "Drafts" or "How does " in str(body)
        return question_reply(body) if is_about_a_log else scripted

    monkeypatch.setattr(Models, "resolve", resolve_to_the_mock)
    monkeypatch.setattr(socket, "getaddrinfo", look_up_the_mock)
    server.reply = reply


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [*filter(examples, PAGES)], ids=lambda page: str(page.relative_to(REPOSITORY))
)
def test_the_examples_run(page, memtk, server, clone, only_the_mock):
    def run(line):
        program, *arguments = shlex.split(line, comments=True)
        if program == "python" and arguments[0] in SCRIPTS:
            program, arguments[0] = "memtk", SCRIPTS[arguments[0]]
        if program == "cd":
            os.chdir(*arguments)
        else:
            assert program == "memtk", f"Mark this example as not run: {line}"
            requests = len(server.requests)
            status, output = memtk(*arguments)
            assert status == 0, f"{line}\n{output}"
            assert "--dry-run" not in arguments or len(server.requests) == requests

    names = {"__name__": "example"}
    for language, title, code in examples(page):
        if title:
            Path(title).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(compile(code, str(page), "exec"), names)
        else:
            script = code.replace("\\\n", "").replace(
                "make demo", "memtk run --llm-model gpt-6-luna"
            )
            for line in script.splitlines():
                if line and not line.startswith(("#", *NOT_RUN)):
                    run(line)
