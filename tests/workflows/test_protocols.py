"""Official protocols, on model-written scripts that have the shape of the pinned ones."""

import hashlib
import json
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from memory_toolkits.datasets import official_protocols
from memory_toolkits.datasets.official_protocols import PROTOCOLS, Script
from tests.support.harness import leaderboard_rows, question_lines
from tests.support.mock_server import Reply, prompt_of

# The code on each line that a protocol reads.
SCRIPTS = {
    "gpt_utils.py": {
        25: r'SHORT = "\nBe brief: {} Go:\n"',
        31: r'TRICKY = "\nCareful: {} Go:\n"',
        51: r'OPENING = "{} talks to {}.\n\n"',
        244: "ask(qa['question'] + ' Give a date, roughly.')",
        246: "both = qa['question'] + ' Pick (a) {} (b) {}. '",
        248: "both.format('Not mentioned at all', qa['answer'])",
    },
    "llm_judge.py": {12: r'MARK = "\nMark {question}|{gold_answer}|{generated_answer} label\n"'},
    "prompts.py": {
        110: r'ONE_STORE = "\n  Notes {{memories}} Ask {{question}}\n  "',
        11_547: r"""RUBRIC = '\nItem <rubric_item> in <llm_response>?\n{\n "score": 1\n}\n'""",
        11_682: r'READ = "\nFrom <context> tell <question>\n"',
    },
    "add.py": {16: r'advice = "\nKeep the dates.\n"'},
    "evaluate_qa.py": {n: f'form = "Check{n} {{}}|{{}}|{{}} "' for n in (27, 30, 33, 36, 41)},
    "run_generation.py": {55: r"form = 'Chats {}\nDay {}\nAsk {}'"},
    "compute_metrics.py": {
        111: r'first = {"content": "\n  Say yes or no.\n  "}',
        120: r'second = {"content": f"One: {first_text} \n  Two: {second_text}\n "}',
    },
}
TYPES = {"locomo": "LoCoMo", "mem0": "LoCoMo", "longmemeval": "LongMemEval", "beam": "BEAM"}


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    """The scripts in `official/`, with the protocols pinned to them."""

    def pinned(text):
        code = SCRIPTS[Path(text.script.path).name]
        lines = ["raise SystemExit('run')", *(code.get(n, "") for n in range(2, max(code) + 1))]
        source, path = "\n".join(lines).encode(), tmp_path / "official" / text.script.path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source)
        script = Script(text.script.path, len(source), hashlib.sha256(source).hexdigest())
        return text._replace(script=script)

    for name, protocol in PROTOCOLS.items():
        texts = {
            kind: {role: pinned(text) for role, text in getattr(protocol, kind).items()}
            for kind in ("texts", "layer_texts")
        }
        monkeypatch.setitem(PROTOCOLS, name, replace(protocol, **texts))
    monkeypatch.setattr(official_protocols, "GITHUB_FILES", "http://127.0.0.1:9")
    return tmp_path / "official"


def flags(protocol, layer="NoMemory", folder=("--protocol-dir", "official")):
    data = ("--dataset-type", TYPES[protocol], "--dataset-path", "sample", "--end-idx", 1)
    run = ("run", "--memory-type", layer, "--llm-model", "gpt-4o-mini")
    return (*run, *data, "--protocol", protocol, *folder)


def sent(server, start):
    """The bodies of the requests that begin so, without their model."""
    bodies = (each.body for each in server.chats if each.prompt.strip().startswith(start))
    return [{name: value for name, value in body.items() if name != "model"} for body in bodies]


def message(content, role="user", **parameters):
    return {"messages": [{"role": role, "content": content}], "temperature": 0.0, **parameters}


def test_locomo_asks_by_category_keeps_a_cut_off_answer_and_has_no_judge(memtk, server):
    def reply(body):
        prompt = prompt_of(body)
        if "Pick" in prompt:
            return "(a)" if "(a) Not mentioned" in prompt else "B"
        return Reply("It goes on and", finish_reason="length")

    server.reply = reply
    status, output = memtk(*flags("locomo", "FullContext"), "--include-adversarial")
    lines, bodies = question_lines("runs"), sent(server, "")
    assert status == 0 and len(bodies) == len(lines), output
    assert {body["max_tokens"] for body in bodies} == {32}
    prompts = [prompt_of(body) for body in bodies]
    assert all(" talks to " in prompt.split("\n")[0] for prompt in prompts)
    assert {"temporal", "adversarial", "single_hop"} <= {line["category"] for line in lines}
    for line in lines:
        [prompt] = [each for each in prompts if f": {line['question']} " in each.split("\n")[-2]]
        if line["category"] == "adversarial":
            assert f"\n\n\nCareful: {line['question']} Pick (a) " in prompt
            assert (line["prediction"], line["metrics"]["f1"]) == ("Not mentioned at all", 1)
        else:
            hint = " Give a date, roughly." * (line["category"] == "temporal")
            assert prompt.endswith(f"\n\n\nBe brief: {line['question']}{hint} Go:\n")
            assert line["prediction"] == "It goes on and"


@pytest.mark.parametrize(("label", "score"), [("CORRECT", 1), ("correct", 0)])
def test_mem0_sends_a_lone_system_message_and_reads_the_label_exactly(memtk, server, label, score):
    answer = "{question} <context> {}"
    server.reply = lambda body: {"label": label} if "Mark" in prompt_of(body) else answer
    memtk(*flags("mem0"), "--include-adversarial")
    lines, [row] = question_lines("runs"), leaderboard_rows("runs")
    asked, gold = lines[0]["question"], lines[0]["answer"]
    assert message(f"\n  Notes  Ask {asked}\n  ", "system") in sent(server, "Notes")
    judged, as_json = sent(server, "Mark"), {"type": "json_object"}
    assert message(f"\nMark {asked}|{gold}|{answer} label\n", response_format=as_json) in judged
    assert len(judged) == sum(line["category"] != "adversarial" for line in lines) < len(lines)
    assert row["metrics"]["judge_accuracy"] == score
    assert row["terms"]["official_protocol"] == "mem0@aae5989"
    assert "the judge is" not in " ".join(row["notes"])


def test_longmemeval_takes_any_yes_and_names_another_judge(memtk, server):
    server.reply = lambda body: Reply("Well, YES and", finish_reason="length")
    status, output = memtk(*flags("longmemeval"))
    [line], [row] = question_lines("runs"), leaderboard_rows("runs")
    sample = json.loads(
        Path(official_protocols.__file__)
        .with_name("samples")
        .joinpath("longmemeval.json")
        .read_text()
    )
    day, asked = sample[0]["question_date"], line["question"]
    assert sent(server, "Chats") == [message(f"Chats \nDay {day}\nAsk {asked}", max_tokens=800)]
    [judged] = sent(server, "Check")
    assert prompt_of(judged).endswith(f" {asked}|{line['answer']}|Well, YES and ")
    assert judged == message(prompt_of(judged), max_tokens=10)
    assert (status, row["metrics"]["judge_accuracy"]) == (0, 1), output
    assert "the judge is gpt-4o-mini, not gpt-4o-2024-08-06" in " ".join(row["notes"])


def test_an_empty_verdict_is_a_failure_and_not_a_wrong_answer(memtk, server):
    server.reply = lambda body: (
        Reply("", finish_reason="length") if "Check" in prompt_of(body) else "x"
    )
    assert memtk(*flags("longmemeval"))[0] != 0
    assert leaderboard_rows("runs")[0]["questions"]["scored"] == 0


def test_beam_repairs_marks_and_ranks_by_its_headline(memtk, server):
    replies = {"From": "one\n\ntwo", "Item": "```json\n{'score': 0.25, 'reason': 'a \"b\n```"}
    server.reply = lambda body: replies.get(prompt_of(body).split()[0], "No")
    status, output = memtk(*flags("beam"))
    assert (status, leaderboard_rows("runs")[0]["metrics"]["rubric_score"]) == (0, 0.25), output
    assert "BEAM average by category" in Path("runs/leaderboard.md").read_text()
    assert all(body.keys() == {"messages", "temperature"} for body in sent(server, ""))
    assert prompt_of(sent(server, "Item")[0]).endswith(' in one\n\ntwo?\n{\n "score": 1\n}\n')
    pairs = [[each["content"] for each in body["messages"]] for body in sent(server, "Say")]
    assert {system for system, _ in pairs} == {"\n  Say yes or no.\n  "}
    assert {user.partition(" \n  Two: ")[2] for _, user in pairs} == {"one\n ", "\n ", "two\n "}


def test_rows_under_a_protocol_stand_apart_and_are_paid_once(memtk, server):
    memtk(*flags("mem0", "FullContext"))
    memtk(*flags("mem0", "FullContext")[:-4])
    server.requests.clear()
    output = memtk(*flags("mem0", "FullContext"))[1]
    assert [row["group"] for row in leaderboard_rows("runs")] == [1, 2]
    assert "under the protocol mem0@aae5989" in output and not server.requests


def test_score_and_audit_judge_use_the_protocol(memtk, server):
    Path("theirs.jsonl").write_text('{"question_id": "1:abstention:0", "hypothesis": "Unsure"}')
    server.reply = lambda body: '{"score": 1}' if "Item" in prompt_of(body) else "no"
    memtk("score", *flags("beam")[5:], "--judge-model", "gpt-4o", "--predictions", "theirs.jsonl")
    assert leaderboard_rows(".")[0]["terms"]["official_protocol"] == "beam@b2da22e"
    assert len(sent(server, "Item")) == len(server.chats) > 0
    memtk("audit-judge", *flags("longmemeval")[5:], "--judge-model", "gpt-4o", "--probes", 1)
    assert sent(server, "Check")


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        (["--dataset-type", "BEAM"], "needs --dataset-type LoCoMo"),
        (["--answer-prompt", "brief"], "--protocol sets the answer and judge prompts"),
        (["--protocol-dir", "elsewhere"], "should be a checkout of mem0ai/mem0 at aae5989"),
        (["--protocol", ""], "--protocol-dir needs a --protocol"),
    ],
)
def test_a_contradiction_is_refused_before_any_call(memtk, server, more, complaint):
    status, output = memtk(*flags("mem0"), *more)
    assert status == 2 and complaint in output and not server.requests


def test_other_line_ends_pass_and_an_edit_does_not(memtk, server, checkout):
    script = checkout / "evaluation" / "prompts.py"
    script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))
    assert memtk(*flags("mem0"), "--dry-run")[0] == 0
    script.write_bytes(script.read_bytes().replace(b"Notes", b"Nodes"))
    status, output = memtk(*flags("mem0"))
    assert status == 2 and "is not the official file" in output


def test_the_files_are_fetched_once(memtk, server, checkout, monkeypatch):
    protocol = PROTOCOLS["longmemeval"]
    target = Path("site", protocol.repository, protocol.commit)
    target.mkdir(parents=True)
    handler = partial(SimpleHTTPRequestHandler, directory="site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(
            official_protocols, "GITHUB_FILES", f"http://127.0.0.1:{site.server_port}"
        )
        status, output = memtk(*flags("longmemeval", folder=()))
        assert status != 0 and "HTTP 404" in output and "--protocol-dir" in output
        checkout.rename(target)
        status, output = memtk(*flags("longmemeval", folder=()))
        site.shutdown()
    assert status == 0 and "(MIT)" in output, output
    assert memtk(*flags("longmemeval", folder=()))[0] == 0


@pytest.mark.slow
def test_memzero_extracts_under_the_papers_instructions(checkout, memtk, server):
    pytest.importorskip("mem0")
    from tests.support.memzero_replies import reply

    server.reply = reply
    status, output = memtk(
        *("run", "--memory-type", "MemZero", "--protocol", "mem0", "--protocol-dir", checkout),
        *("--dataset-path", "sample", "--end-idx", 1, "--retrieval-only"),
        *("--llm-model", "gpt-4o-mini", "--embedder", "text-embedding-3-small"),
    )
    assert status == 0 and "instructed" in output, output
    extractions = [r.prompt for r in server.chats if "Information Organizer" in r.prompt]
    assert extractions and all("facts:\nKeep the dates.\n" in each for each in extractions)


def test_mem0_gives_its_instructions_to_the_layers_that_take_them(checkout):
    from memory_toolkits.layers.baselines.full_context import FullContext, FullContextConfig
    from memory_toolkits.planning.experiment import Experiment
    from memory_toolkits.planning.layer_choices import layer_choices

    class Config(FullContextConfig):
        custom_instructions: str | None = None

    class Instructed(FullContext):
        config_class = Config

    def given(**options):
        layers = [Instructed, "NaiveRAG"]
        experiment = Experiment.of(layers=layers, protocol="mem0", protocol_dir=checkout, **options)
        return [each.settings.get("custom_instructions") for each in layer_choices(experiment)]

    assert given() == ["\nKeep the dates.\n", None]
    assert given(set={"custom_instructions": "Mine."}) == ["Mine.", None]


def test_a_bundle_is_verified_by_its_protocols_reading(memtk, server):
    server.reply = lambda body: "Well, yes and no."  # Our own reading would refuse it.
    assert memtk(*flags("longmemeval"))[0] == 0 == memtk(*flags("locomo"))[0]
    assert "It holds prompts from" in memtk("export", "runs", "--output", "a.zip")[1]
    status, output = memtk("verify", "a.zip")
    assert status == 0 and "NOT CHECKED" not in output, output
