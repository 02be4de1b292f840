import json
import shutil

import pytest

from memory_toolkits.core.errors import InputError
from memory_toolkits.core.types import Turn
from memory_toolkits.datasets import open_dataset
from memory_toolkits.layers.atommem.writing.trained import count_seen, record_seen
from memory_toolkits.planning.experiment import Experiment
from memory_toolkits.planning.planner import plan_selection
from memory_toolkits.workflows.extractor import examples
from memory_toolkits.workflows.extractor.quality import Quality
from memory_toolkits.workflows.run import _SAMPLES
from tests.support.harness import (
    MODELS,
    layer_flags,
    leaderboard_rows,
    scripted_replies,
    start_memtk,
)

pytestmark = pytest.mark.slow

DEMO = ["--dataset-type", "JSONL", "--dataset-path", _SAMPLES / "demo.jsonl", "--end-idx", 1]
FACTS = _SAMPLES / "demo_facts"
FLAT = [*layer_flags("AtomMem"), "--set", "variant=flat", "--retrieval-only", *MODELS]


def test_extract_writes_a_facts_dir_and_its_calls_can_teach(memtk, server, tmp_path):
    server.reply = scripted_replies
    command = ["extract", "--extractor-model", "gpt-4o-mini", *DEMO, "--output-dir", "facts"]
    status, output = memtk(*command, "--reference-facts", FACTS)
    assert status == 0 and "Precision" in output and "Unsupported facts" in output
    server.requests.clear()
    assert memtk(*command)[0] == 0
    assert memtk("run", *FLAT, *DEMO, "--set", "facts_dir=facts")[0] == 0 and not server.chats
    selection = plan_selection(Experiment(dataset_type="JSONL", dataset_path=DEMO[3], end_idx=1))
    listed = examples.from_facts(selection, tmp_path / "facts", examples.short_prompt())
    taught = examples.from_run(tmp_path / "facts", shorten=True)
    assert {each.prompt for each in taught} == {each.prompt for each in listed} != set()


def test_quality_matches_each_fact_once_and_finds_invented_names():
    turns = [
        Turn("a", "Ada", "Do you row?"),
        Turn("b", "Bo", "Yes, I rowed 9 km in Oslo yesterday."),
    ]
    found = ["Bo rowed 9 km in Oslo on 3 May 2021.", "Bo rowed 9 km.", "Bo lives in Bergen."]
    quality = Quality()
    quality.add(turns, {"b": found}, {"a": ["Ada asks."], "b": ["Bo rowed 9 km in Oslo."]})
    assert quality == Quality(facts=3, unsupported=1, reference_facts=2, matched=1)


@pytest.mark.parametrize(
    "output",
    [["A b.", "C d."], '["A b.", "C d."]', {"facts": ["A b.", "C d."]}, "1. A b.\r\n\n- C d."],
)
def test_pairs_as_people_write_them(output, tmp_path):
    (path := tmp_path / "pairs.json").write_text(
        json.dumps([{"Instruction": "x", "Output": output}])
    )
    assert list(examples.from_pairs(path)) == [examples.Example("x", ("A b.", "C d."))]
    path.write_text(json.dumps([{"instruction": "x"}]))
    with pytest.raises(InputError, match="record 1: it has no 'output'"):
        list(examples.from_pairs(path))


def test_overlap_tells_locomos_conversations_apart(shared_data, tmp_path):
    dataset = open_dataset("LoCoMo", shared_data / "locomo10.json")
    histories = [dataset.load(index).turns for index in range(len(dataset))]
    record_seen(
        tmp_path, (turn.spoken for turns in histories[:3] for turn in turns), inherited=None
    )
    assert (count_seen(tmp_path, histories[:3]), count_seen(tmp_path, histories[3:])) == (3, 0)


@pytest.mark.parametrize(
    ("layer", "name", "text"),
    [
        ("AtomMemPlus", "atommem/extract", "My rules.\r\n---\r\n$speaker: $text"),
        ("A-MEM", "amem/describe", "My rules."),
        ("MemGPT", "memgpt/manage", "My rules."),
        ("MemoryBank", "memorybank/daily_summary", "My rules."),
        ("ReadAgent", "readagent/gist", "My rules."),
    ],
)
def test_a_replaced_prompt_is_sent_and_rebuilds(memtk, server, tmp_path, layer, name, text):
    command = ["run", *layer_flags(layer), *MODELS, "--end-idx", 1, "--retrieval-only"]
    memtk(*command)
    (path := tmp_path / "prompts" / f"{name}.txt").parent.mkdir(parents=True)
    path.write_bytes(text.encode())
    assert memtk(*command, "--prompts-dir", "prompts")[0] == 0
    assert any(request.prompt.startswith("My rules.") for request in server.chats)
    assert len(leaderboard_rows("runs")) == 2
    path.rename(path.with_stem("extracts"))
    status, output = memtk(*command, "--prompts-dir", "prompts")
    assert status == 2 and "not named after a prompt" in output


def tiny_model(folder, kind):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    trainer = tokenizers.trainers.WordLevelTrainer(
        vocab_size=200, special_tokens=["<pad>", "</s>", "?"]
    )
    words.train_from_iterator([DEMO[3].read_text(), "none |" * 99], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="</s>"
    )
    size = {"vocab_size": 200, "pad_token_id": 0, "eos_token_id": 1}
    if kind == "t5":
        config = transformers.T5Config(
            d_model=16, d_ff=16, d_kv=8, num_layers=1, num_heads=2, decoder_start_token_id=0, **size
        )
        model = transformers.T5ForConditionalGeneration(config)
    else:
        config = transformers.LlamaConfig(
            hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2, **size
        )
        model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return [
        "train-extractor",
        "--base-model",
        folder,
        *DEMO,
        "--facts-dir",
        FACTS,
        "--output-dir",
        "out",
    ]


USE = ["run", *FLAT, *DEMO, "--set", "extractor_model=local:out", "--set", "extractor_max_tokens=3"]


def test_training_is_killed_resumes_and_is_used(memtk, server, tmp_path):
    pytest.importorskip("peft")
    command = [
        *tiny_model(tmp_path / "base", "t5"),
        "--max-steps",
        100,
        "--save-steps",
        10,
        "--learning-rate",
        0.03,
    ]
    with start_memtk(*command, cwd=tmp_path) as process:
        assert any(line.startswith("Step 20 of") for line in process.stdout)
        process.kill()
    status, output = memtk(*command)
    assert status == 0 and "Resuming from checkpoint-" in output and "Step 10 of" not in output
    assert "held-out loss" in output and "already trained" in memtk(*command)[1]
    assert memtk(*USE)[0] == 0 and not server.chats
    [row] = leaderboard_rows("runs")
    assert "trained_on_test" in row["doubts"] and row["rank"] is None
    assert row["usage"]["construction"]["calls"] >= 80


def test_a_causal_model_trained_again_reuses_no_memory(memtk, server, tmp_path):
    pytest.importorskip("peft")
    command = tiny_model(tmp_path / "base", "llama")
    use = [*USE[:-4], "--dataset-path", "sample", *USE[-4:]]
    for steps in (2, 3):
        assert memtk(*command, "--max-steps", steps)[0] == 0 and memtk(*use)[0] == 0
    assert json.loads((tmp_path / "out/extractor.json").read_text())["training"]["lora_rank"] == 16
    assert len(list(tmp_path.rglob("construction.json"))) == 2
    assert not any("trained_on_test" in row["doubts"] for row in leaderboard_rows("runs"))
    shutil.rmtree(tmp_path / "out/checkpoints")
    assert "holds something else" in memtk(*command)[1]
