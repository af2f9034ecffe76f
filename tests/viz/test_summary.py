import subprocess
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn
from minigrad.autodiff import functional
from minigrad.core.trees import map_leaves
from tests.nn.test_contract import CASES, KINDS
from tests.viz.models import HOSTILE, MODELS, cnn, mlp, transformer


def by_path(summary):
    return {layer.path: layer for layer in summary.layers}


def test_shapes_counts_flops_and_rates(backend, rng):
    model, x, _ = mlp(rng)
    summary = mg.summary(model, x)
    first, last = by_path(summary)["0"], by_path(summary)["3"]
    assert (first.kind, first.input_shape, first.output_shape) == ("LR(Linear)", (16, 12), (16, 7))
    assert (first.parameters, first.flops, first.multipliers) == (91, 2 * 16 * 12 * 7, (0.1,))
    assert (summary.parameters, summary.trainable, summary.flops) == (115, 115, first.flops + last.flops)
    assert "×0.1" in str(summary) and "115 parameters" in summary._repr_html_()


@pytest.mark.parametrize("case", CASES, ids=[kind.__name__ for kind in KINDS])
def test_every_module_can_be_summarised_explained_and_profiled(case, rng):
    def squares(y, _):
        dy = map_leaves(lambda a: a if getattr(a, "dtype", None) == np.float32 else None, y)
        return 0.0, dy

    with mg.use_backend("numpy"):
        model, x = case.build(), case.x(rng)
        summary, explanation = mg.summary(model, x), mg.explain(model, x, None, squares)
        profile = mg.profile(model, x, repeat=1)
        y, trace = model.traced_forward(x)
        expected = mg.flatten(model.backprop(trace, squares(y, None)[1])[1])
    assert summary.parameters == sum(parameter.size for parameter in model.parameters().values())
    assert summary.flops == profile.layers[0].forward_flops
    np.testing.assert_equal(mg.flatten(explanation.grads), expected)
    ours = [layer for layer in explanation.layers if type(layer.module).__name__ in nn.__all__]
    assert all(layer.equations for layer in ours)
    assert all(type(model).__name__ in str(shown) for shown in (summary, explanation, profile))


@pytest.mark.parametrize("build", MODELS)
def test_looking_changes_neither_the_model_nor_the_random_stream(build, backend, rng):
    model, x, target = build(rng)
    before, stream = model.state_dict(), mg.random.get_state()
    mg.summary(model, x), mg.explain(model, x, target, losses.CrossEntropy()), mg.profile(model, x, repeat=1)
    np.testing.assert_equal(model.state_dict(), before)
    assert mg.random.get_state() == stream


@pytest.mark.parametrize("build", [mlp, cnn])
def test_a_gpu_gives_the_same_tables(build, request):
    def look():
        mg.seed(0)
        model, x, target = build(np.random.default_rng(0))
        explanation = mg.explain(model, x, target, losses.CrossEntropy())
        assert mg.profile(model, x, repeat=1).layers[0].trace_bytes > 0
        return str(mg.summary(model, x)), explanation.loss

    with mg.use_backend("numpy"):
        table, loss = look()
    request.getfixturevalue("emulated")
    assert look() == (table, pytest.approx(loss, rel=1e-4))


def test_multipliers_come_from_update_so_that_any_wrapper_counts():
    class Halved(nn.Wrapper):
        def update(self, applyer, grads):
            self.module.update(applyer.scaled(0.5), grads)
            self.module.weight.data[...] = 0  # must not happen to the real model

    model = nn.Sequential(nn.LR(Halved(nn.Linear(2, 2)), 0.1), nn.Frozen(nn.Linear(2, 3)), nn.Linear(3, 1))
    summary = mg.summary(model)
    assert [layer.multipliers for layer in summary.layers] == [(0.05, None, 1.0), (0.05,), (None,), (1.0,)]
    assert (summary.parameters, summary.trainable) == (19, 10)
    assert "frozen" in str(summary) and model[0].weight.data.any()


def test_loops_ties_and_unused_layers():
    class Net(nn.Taped):
        def __init__(self):
            self.cell, self.twin, self.spare = nn.Linear(4, 4, False), nn.Linear(4, 4, False), nn.Linear(4, 1)
            self.twin.weight = self.cell.weight

        def call(self, x):
            for _ in range(3):
                x = np.tanh(self.cell(x))
            return self.twin(x) @ self.cell.weight

    summary = mg.summary(Net(), np.ones((5, 4), np.float32))
    layers = by_path(summary)
    assert (layers["cell"].calls, layers["twin"].shared, layers["spare"].calls) == (3, True, 0)
    assert (summary.parameters, summary.flops) == (21, 5 * 2 * 5 * 16)
    assert "not called" in str(summary)


def test_a_layer_written_by_hand_is_counted_only_if_it_says_how():
    class Mine(nn.Module):
        def __init__(self):
            self.weight = mg.Parameter(np.ones((3, 2), np.float32))

        def forward(self, x):
            return x @ self.weight.data

    class Counted(Mine):
        def flops(self, x, y):
            return 2 * y.size * 3

    x = np.ones((4, 3), np.float32)
    assert mg.summary(Mine(), x).flops is None
    assert "leave out Mine" in str(mg.summary(nn.Sequential(Mine(), nn.Linear(2, 1)), x))
    assert mg.summary(nn.LR(Counted(), 2), x).flops == 48


def test_the_tape_and_the_layers_count_alike(rng):
    class Twin(nn.Taped):
        def __init__(self, layer, function):
            self.weights, self.function = list(layer.parameters().values()), function

        def call(self, x):
            return self.function(x, *self.weights)

    x = rng.standard_normal((2, 3, 6)).astype(np.float32)
    pairs = [
        (nn.Linear(6, 5), functional.linear),
        (nn.Conv1d(3, 4, 2), functional.conv),
        (nn.ConvTranspose1d(3, 4, 2), functional.conv_transpose),
        (nn.LSTM(6, 5), lambda x, *weights: functional.lstm(x, None, None, *weights)),
        (nn.GRU(6, 5), lambda x, *weights: functional.gru(x, None, *weights)),
    ]
    for layer, function in pairs:
        assert mg.summary(Twin(layer, function), x).flops == mg.summary(layer, x).flops > 0
    attention = Twin(nn.Identity(), lambda x: functional.attention(x[None], x[None], x[None]))
    assert mg.summary(attention, x).flops == 2 * 2 * (2 * 3 * 3 * 6)


@pytest.mark.peers
def test_flops_are_those_that_pytorch_counts():
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    def counted(layer, *shapes):
        with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
            layer(*map(torch.ones, shapes))
        return counter.get_total_flops()

    for name, args, settings, shapes in [
        ("Conv2d", (4, 6, 3), {"stride": 2, "groups": 2}, [(2, 4, 9, 7)]),
        ("ConvTranspose2d", (4, 6, 3), {"stride": 2}, [(2, 4, 5, 3)]),
        ("GRU", (4, 6, 2), {"bidirectional": True}, [(2, 5, 4)]),
        ("TransformerEncoderLayer", (8, 2, 12), {}, [(3, 5, 8)]),
        ("MultiheadAttention", (8, 2), {"kdim": 3, "vdim": 4}, [(2, 5, 8), (2, 7, 3), (2, 7, 4)]),
    ]:
        theirs = getattr(torch.nn, name)(*args, **settings, **({} if "Conv" in name else {"batch_first": True}))
        x = tuple(np.ones(shape, np.float32) for shape in shapes)
        ours = mg.summary(getattr(nn, name)(*args, **settings), x if len(x) > 1 else x[0])
        assert ours.flops == counted(theirs, *shapes), name


def test_depth_hides_layers_and_keeps_the_totals(rng):
    model, x, _ = transformer(rng)
    whole, shallow = mg.summary(model, x), mg.summary(model, x, depth=1)
    assert shallow.layers == [layer for layer in whole.layers if layer.depth <= 1] != whole.layers


def test_names_stay_text():
    model, x = nn.Sequential({HOSTILE: nn.Linear(2, 2)}), np.ones((3, 2), np.float32)
    for shown in mg.summary(model, x), mg.explain(model, x, x, losses.MSE()), mg.profile(model, x, repeat=1):
        assert "<img" not in shown._repr_html_() and "&lt;img" in shown._repr_html_()
        assert "\x1b" not in str(shown) and "<img" in str(shown)


def test_bad_input(rng):
    model, x, _ = mlp(rng)
    with pytest.raises(mg.MinigradError, match="takes a module first, but got the class Linear"):
        mg.summary(nn.Linear, x)
    with pytest.raises(mg.MinigradError, match=r"Layer '0'.*12 features"):
        mg.summary(model, x[:, :5])
    with pytest.raises(mg.MinigradError, match="depth"):
        mg.summary(model, x, depth=-1)


def test_tables_need_no_matplotlib():
    program = """
import sys
sys.modules["matplotlib"] = sys.modules["PIL"] = None
import minigrad as mg
mg.set_backend("numpy")
model, x = mg.nn.Linear(2, 2), [[1.0, 2.0]]
print(mg.summary(model, x), mg.explain(model, x, x, mg.losses.MSE()), mg.profile(model, x), mg.timeit(list, repeat=1))
mg.viz.parameters(model)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "6 parameters" in result.stdout and "a call" in result.stdout
    assert 'needs matplotlib: run `pip install ".[viz]"`' in result.stderr.splitlines()[-1]
