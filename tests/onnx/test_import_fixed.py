"""Initializers that the user names must not learn, whichever node reads them."""

import numpy as np
import onnx
import pytest

import minigrad as mg
from minigrad import losses, optim
from minigrad.errors import ConfigError
from tests.cli.commands import attempt
from tests.onnx.graphs import model

BANK = np.random.default_rng(3).uniform(0.5, 1, 48).astype(np.float32)
GRAPHS = {
    "conv": ("y = Conv(x, bank, other)", (4, 4, 3), (4,)),
    "bias": ("y = Conv(x, other, bank)", (4,), (4, 4, 3)),
    "matmul": ("h = MatMul(x, bank) y = Add(h, other)", (4, 4), (4,)),
    "transposed": ("w = Transpose(bank) h = MatMul(x, w) y = MatMul(h, other)", (4, 4), (4, 4)),
    "added": ("h = Add(x, bank) y = MatMul(h, other)", (4, 4), (4, 4)),
    "norm": ("y = LayerNormalization(x, bank, other)", (4,), (4,)),
    "lstm": ("y = LSTM<hidden_size=1>(x, bank, other)", (1, 4, 4), (1, 4, 1)),
}


def build(name):
    body, shape, other = GRAPHS[name]
    result = "float[A,B,C,D]" if name == "lstm" else "float[A,B,C]"
    return model(f"g (float[N,4,4] x) => ({result} y) {{ {body} }}", bank=np.resize(BANK, shape), other=other)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_fixed_initializer_stays_while_the_others_learn(name, rng):
    x, proto = rng.normal(size=(3, 4, 4)).astype(np.float32), build(name)
    with mg.use_backend("numpy"):
        free, fixed = mg.onnx.load(proto), mg.onnx.load(proto, fixed=["ba*"])
        np.testing.assert_allclose(fixed(x), free(x), atol=1e-5)
        before = fixed.state_dict()
        mg.Learner(fixed, losses.MSE(), optim.AdamW(0.1)).step(x, fixed(x) + 1)
    changed = [array.size for path, array in fixed.state_dict().items() if (array != before[path]).any()]
    assert changed == [np.prod(GRAPHS[name][2])] and len(fixed.parameters()) == 1


def test_the_command_and_a_name_that_matches_nothing(tmp_path):
    onnx.save(build("conv"), path := tmp_path / "speech.onnx")
    with pytest.raises(ConfigError, match=r"no initializer 'bnk'.*'bank'"):
        mg.onnx.load(path, fixed="bnk")
    assert attempt("import-onnx", path, "-o", tmp_path, "--fixed", "bank").status == 0
    assert "self.bank = mg.Buffer(" in (tmp_path / "model.py").read_text()
