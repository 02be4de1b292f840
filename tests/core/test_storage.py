import ast
import gc

import numpy as np
import pytest

from memory_toolkits.core.storage import load_arrays, parse_python


def test_no_collection_comes_between_a_parse_and_its_end(tmp_path, monkeypatch):
    np.save(tmp_path / "one.npy", np.arange(3))
    np.savez(tmp_path / "many.npz", turns=np.arange(2))
    collecting, parse = [], ast.parse

    def watched(*arguments, **options):
        collecting.append(gc.isenabled())
        return parse(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(ast, "parse", watched)
        assert load_arrays(tmp_path / "one.npy").tolist() == [0, 1, 2]
        assert load_arrays(tmp_path / "many.npz")["turns"].tolist() == [0, 1]
        with pytest.raises(SyntaxError):
            parse_python("(")
    assert collecting == [False, False, False]
    assert gc.isenabled()
