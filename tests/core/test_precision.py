import sys
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from tests.cli.commands import attempt


def test_a_block_puts_the_precision_back():
    assert mg.get_matmul_precision() == "float32"
    with pytest.raises(ZeroDivisionError), mg.use_matmul_precision("bfloat16"):
        assert mg.get_matmul_precision() == "bfloat16"
        raise ZeroDivisionError
    assert mg.get_matmul_precision() == "float32"


@pytest.mark.parametrize("precision", ["float16", "high", None, np.float32, ["bfloat16"]])
def test_other_precisions_are_refused(precision):
    with pytest.raises(mg.errors.ConfigError, match='"float32" or "bfloat16"'):
        mg.set_matmul_precision(precision)
    assert mg.get_matmul_precision() == "float32"


def test_the_option_holds_for_one_command(monkeypatch):
    seen = []
    monkeypatch.setattr("minigrad.cli.training.train", lambda args: seen.append(mg.get_matmul_precision()))
    assert attempt("train", "digits", "--matmul-precision", "bfloat16").status == 0
    assert attempt("train", "digits").status == 0
    assert seen == ["bfloat16", "float32"]
    assert "bfloat16_products" in attempt("info", "--json").json


def test_cupy_is_asked_for_tf32_and_gets_its_own_setting_back(emulated, monkeypatch):
    real = sys.modules["cupy._core._routines_linalg"]  # its setter needs a GPU
    chosen = {np.float32: real.COMPUTE_TYPE_PEDANTIC}
    linalg = SimpleNamespace(
        COMPUTE_TYPE_TF32=real.COMPUTE_TYPE_TF32, get_compute_type=chosen.get, set_compute_type=chosen.__setitem__
    )
    assert all(hasattr(real, name) for name in vars(linalg))
    monkeypatch.setitem(sys.modules, real.__name__, linalg)
    with mg.use_matmul_precision("bfloat16"), mg.use_backend("cuda"):
        assert chosen[np.float32] == real.COMPUTE_TYPE_TF32
    assert chosen[np.float32] == real.COMPUTE_TYPE_PEDANTIC
