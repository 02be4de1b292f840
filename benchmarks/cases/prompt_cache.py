"""FullContext against a mock of OpenAI's prompt cache, with the harness's marks and without."""

import json
import os
from pathlib import Path
from typing import Any
from unittest.mock import patch

import memory_toolkits
from benchmarks.bench import Bench, Row
from tests.support.harness import leaderboard_rows, question_lines
from tests.support.mock_server import MockServer
from tests.support.prompt_cache import CachingReplies

_TARGET_SHARE = 0.9


def prompt_cache(bench: Bench) -> list[Row]:
    path = bench.locomo()
    if bench.quick and bench.locomo_file:  # A history must be whole to be worth caching.
        [first, *_] = json.loads(bench.locomo_file.read_bytes())
        path.write_text(json.dumps([first | {"qa": first["qa"][:40]}]))
    folders = bench.scratch / "marked", bench.scratch / "plain"
    marked = _answering(path, folders[0], {})
    plain = _answering(path, folders[1], {"prompt_cache_options": {"mode": "implicit"}})
    answers = [[line["prediction"] for line in question_lines(each)] for each in folders]
    name = f"FullContext on gpt-6-luna, {len(answers[0]):,} questions"
    same = answers[0] == answers[1]
    return [
        Row(
            f"{name}, input read from the cache",
            f"{_share(marked):.1%}; ${marked['dollars']:.2f}",
            f"unmarked {_share(plain):.1%}; ${plain['dollars']:.2f}. "
            f"Without a cache ${marked['dollars_without_cache']:.2f}",
            f"{_TARGET_SHARE:.0%}",
            _share(marked) >= _TARGET_SHARE,
        ),
        Row(name, f"answers {'equal' if same else 'DIFFER'}", "unmarked", "equal", same, True),
    ]


def _answering(path: Path, folder: Path, parameters: dict[str, Any]) -> Any:
    with MockServer(latency=0.02) as server:
        server.intercept = CachingReplies()
        with patch.dict(os.environ, OPENAI_BASE_URL=server.url, OPENAI_API_KEY="sk-benchmark"):
            memory_toolkits.run(
                memory_type="FullContext",
                dataset_type="LoCoMo",
                dataset_path=path,
                models={"gpt-6-luna": {"parameters": parameters}},
                llm_model="gpt-6-luna",
                output_dir=folder,
            )
    return leaderboard_rows(folder)[0]["usage"]["answer"]


def _share(usage: Any) -> float:
    return float(usage["cached_input_tokens"] / usage["input_tokens"])
