import sys

import pytest

from memory_toolkits.layers.memzero import library


@pytest.mark.parametrize(("body", "named"), [("raise OSError", []), ("return 1", ["BM25"])])
def test_mem0_names_bm25_only_if_its_model_loads(tmp_path, monkeypatch, body, named):
    (tmp_path / "fastembed.py").write_text(f"def SparseTextEmbedding(model_name): {body}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "spacy", None)
    try:
        assert library.search_signals.__wrapped__() == ["vectors", *named]
    finally:
        sys.modules.pop("fastembed", None)
