import numpy as np
import pytest

from memory_toolkits.inference_utils.calls.embedder import Embedder
from memory_toolkits.inference_utils.calls.gateway import Gateway
from memory_toolkits.inference_utils.calls.scope import Scope
from memory_toolkits.inference_utils.models import Models
from memory_toolkits.inference_utils.threads import parallel_map
from tests.support import mock_server
from tests.support.mock_server import error_reply

TEXTS = [f"text number {number}" + " more" * (number % 7) for number in range(300)]


def embed(folder, texts, model="text-embedding-3-small"):
    with Gateway() as gateway, Scope(gateway, embeddings=folder) as scope:
        return Embedder(scope, Models().resolve(model)).embed(texts), scope.usage()[
            0
        ].embedding_tokens


def sent(server):
    return [text for request in server.embeddings for text in request.body["input"]]


def test_texts_are_batched_cached_and_counted_as_the_server_counts(server, tmp_path):
    vectors, tokens = embed(tmp_path, TEXTS + TEXTS[:5])
    again, tokens_again = embed(tmp_path, TEXTS)

    np.testing.assert_allclose(vectors[42], mock_server.embed(TEXTS[42]), atol=1e-6)
    np.testing.assert_array_equal(again, vectors[:300])
    assert (len(server.requests), sorted(sent(server))) == (3, sorted(TEXTS))
    assert tokens == tokens_again == server.totals()["embedding_tokens"]


def test_each_model_has_its_own_vectors_inside_the_folder(server, tmp_path):
    for model in ("../../a", "..-..-a"):
        embed(tmp_path / "cache", ["text"], model)
    assert len(server.requests) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_threads_that_want_one_text_embed_it_once(server, tmp_path):
    server.latency = 0.05
    with Gateway() as gateway, Scope(gateway, embeddings=tmp_path) as scope:
        embedder = Embedder(scope, Models().resolve("any"))
        parallel_map(lambda start: embedder.embed(TEXTS[start : start + 20]), range(0, 80, 5), 16)
    assert sorted(sent(server)) == sorted(TEXTS[:95])


@pytest.mark.parametrize("suffix", [".index", ".data"])
def test_a_torn_cache_costs_only_its_last_batch(server, tmp_path, suffix):
    with Gateway() as gateway, Scope(gateway, embeddings=tmp_path) as scope:
        batches = [
            Embedder(scope, Models().resolve("text-embedding-3-small")).embed(TEXTS[n : n + 5])
            for n in (0, 5)
        ]
    [path] = tmp_path.glob(f"*/*{suffix}")
    path.write_bytes(path.read_bytes()[:-3])
    server.requests.clear()

    for _ in range(2):
        np.testing.assert_array_equal(embed(tmp_path, TEXTS[:10])[0], np.vstack(batches))
    assert len(server.requests) == 1
    assert set(sent(server)) <= set(TEXTS[5:10])


def test_a_servers_own_limits_are_found_by_halving(server):
    def refuse(request):
        if len(request.body["input"]) > 10:
            return error_reply(400, "batch size is invalid, it should not be larger than 10")
        if max(map(len, request.body["input"])) > 500:
            return error_reply(400, "maximum context length is 128 tokens")

    server.intercept = refuse
    assert embed(None, [*TEXTS[:30], "long " * 400])[0].shape == (31, mock_server.DIMENSIONS)


def test_empty_and_huge_texts_are_made_acceptable(server):
    embed(None, ["", "word " * 20_000])
    empty, huge = sent(server)
    assert empty == " "
    assert 7000 < len(huge.split()) <= 8192
