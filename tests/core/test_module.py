"""What `Module` gives a user's layer: paths, tied weights, state, conversion and printing."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.errors import ConfigError, StateError, UnsupportedError
from tests.nn.arrays import Recorder, assert_same


class Mine(nn.Module):
    """y = x · weight · scale, plus noise in training."""

    def __init__(self, n):
        self.n = n
        self.weight = mg.Parameter(init=mg.init.uniform(-0.1, 0.1), shape=(n,))
        self.scale = mg.Parameter(np.full(n, 2, np.float32))
        self.calls = mg.Buffer(np.zeros((), np.int64))

    def traced_forward(self, x):
        y = x * self.weight.data * self.scale.data
        if self.training:
            self.calls.data += 1
            y = y + mg.random.normal(x.shape, like=x)
        return y, x

    def backprop(self, x, dy):
        dproduct = (dy * x).sum(0)
        grads = {"weight": dproduct * self.scale.data, "scale": dproduct * self.weight.data}
        return dy * self.weight.data * self.scale.data, grads


class Nested(nn.Module):
    def __init__(self):
        self.blocks = [nn.Bias(1), (nn.Bias(1), "not a module")]
        self.heads = {"left": nn.Bias(1)}


def tied():
    shared = nn.Linear(1, 1, bias=False)
    shared.load_state_dict({"weight": [[2.0]]})
    return nn.Sequential(shared, shared)


def tied_grads(model):
    y, trace = model.traced_forward([[3.0]])
    return model.backprop(trace, y * 0 + 1)[1]


def test_a_users_layer_gets_the_rest_of_the_contract(backend, rng):
    layer, x = Mine(3), mg.asarray(rng.standard_normal((4, 3)), np.float32)
    assert mg.gradcheck(layer, x)
    assert_same(layer(x), x * layer.weight.data * 2)
    assert (list(layer.parameters()), list(layer.buffers())) == (["weight", "scale"], ["calls"])
    layer.traced_forward(x)
    assert layer.state_dict()["calls"] == 1
    assert repr(layer) == "Mine(n=3)"


def test_a_missing_method_is_named():
    with pytest.raises(UnsupportedError, match="Nested has no `traced_forward`"):
        Nested()(np.ones(1))
    with pytest.raises(UnsupportedError, match="Nested has no `backprop`"):
        Nested().backprop(None, np.ones(1))


@pytest.mark.parametrize(("kind", "sizes", "shape"), [(nn.Linear, (2, 3), (4, 2)), (nn.Conv1d, (2, 3, 1), (4, 2, 5))])
def test_a_new_backprop_is_not_skipped_by_an_inherited_shortcut(kind, sizes, shape):
    class Doubled(kind):
        def backprop(self, trace, dy):
            return super().backprop(trace, 2 * dy)

    layer = Doubled(*sizes)
    y, trace = layer.traced_forward(np.ones(shape))
    assert_same(layer.backprop_params(trace, y), layer.backprop(trace, y)[1])


def test_lists_tuples_and_dicts_are_walked():
    model, recorder = Nested(), Recorder()
    parameters = model.parameters()
    assert list(parameters) == ["blocks.0.bias", "blocks.1.0.bias", "heads.left.bias"]
    model.update(recorder, mg.unflatten({path: np.ones(1) for path in parameters}))
    assert [parameter for parameter, *_ in recorder.calls] == list(parameters.values())


def test_update_skips_what_has_no_gradient_and_refuses_unknown_keys():
    layer, recorder = nn.Linear(1, 1), Recorder()
    layer.update(recorder, {"weight": None})
    assert not recorder.calls
    with pytest.raises(StateError, match="'wieght'"):
        layer.update(recorder, {"wieght": np.ones((1, 1))})


def test_a_module_that_holds_its_parent_is_refused():
    model = Nested()
    model.blocks[0].parent = model
    with pytest.raises(ConfigError, match="contains itself"):
        model.parameters()


def test_flatten_and_unflatten():
    tree = {"a": {"b": 1, "c": {"d": 2}}, "e": 3}
    assert mg.flatten(tree) == {"a.b": 1, "a.c.d": 2, "e": 3}
    assert mg.unflatten(mg.flatten(tree)) == tree
    assert mg.flatten({"a": [None, 1], "b": {}}) == {"a.1": 1}


def test_a_tied_weight_is_stepped_once_with_the_summed_gradient(backend):
    model = tied()
    optim.SGD(lr=0.1).step(model, tied_grads(model))
    assert_same(model.state_dict(), {"0.weight": np.array([[0.8]])}, 1e-6)


@pytest.mark.parametrize("paths", [["0.weight"], ["1.weight"], ["0.weight", "1.weight"]])
def test_a_tied_weight_loads_by_any_path_and_stays_tied(paths, backend):
    first, second = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
    second.weight = first.weight
    model = nn.Sequential(first, second)
    model.load_state_dict({path: [[5.0]] for path in paths})
    model.astype(np.float64).to(backend)
    assert first.weight is second.weight
    assert model([[1]]).item() == 25


def test_tied_paths_with_different_values_are_refused():
    with pytest.raises(StateError, match="tied in the model, but their values differ"):
        tied().load_state_dict({"0.weight": [[1.0]], "1.weight": [[3.0]]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("1.running_var"), "no value for 1.running_var"),
        (lambda state: state.update(extra=1), "the model has no extra"),
        (lambda state: state.update({"1.bias": np.ones(1)}), r"1.bias has shape \(1,\), but the model needs \(3,\)"),
        (lambda state: state.update({"1.bias": np.array(["a"] * 3)}), "1.bias holds <U1"),
        (lambda state: state.update({"1.bias": np.full(3, 1e300)}), "too large for float32"),
    ],
)
def test_a_failed_load_changes_nothing(change, message, backend):
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    before = model.state_dict()
    state = {path: values + 1 for path, values in before.items()}
    change(state)
    with pytest.raises(StateError, match=message):
        model.load_state_dict(state)
    assert_same(model.state_dict(), before)


def test_a_partial_load_reports_what_it_left():
    layer = nn.Linear(1, 1)
    report = layer.load_state_dict({"weight": [[4]], "other": 0, "num_batches_tracked": 9}, strict=False)
    assert report == (["bias"], ["other"])
    assert (layer.weight.data.item(), layer.weight.dtype) == (4, np.float32)


def test_state_is_copied_both_ways():
    layer, given = nn.Bias(1), np.ones(1, np.float32)
    layer.load_state_dict({"bias": given})
    given += 1
    layer.state_dict()["bias"] += 1
    assert layer.bias.data.item() == 1


def test_two_parameters_can_be_swapped():
    layer = nn.LayerNorm(1)
    layer.load_state_dict({"weight": layer.bias.data, "bias": layer.weight.data})
    assert (layer.weight.data.item(), layer.bias.data.item()) == (0, 1)


def test_astype_converts_floats_only():
    layer = Mine(2)
    assert layer.astype("float64") is layer
    assert [values.dtype.name for values in layer.state_dict().values()] == ["float64", "float64", "int64"]


def test_rand_params_scales_draws_and_restores_constants():
    layer = Mine(50)
    layer.rand_params(np.random.default_rng(1))
    first = layer.state_dict()
    layer.scale.data += 1
    layer.rand_params(np.random.default_rng(1), scale=3)
    assert_same(layer.state_dict(), first | {"weight": 3 * first["weight"]}, 1e-7)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"shape": 3}, {"data": [1.0], "shape": 1}, {"data": ["a"]}, {"init": lambda rng, shape: [0], "shape": 3}],
)
def test_a_parameter_refuses_what_cannot_start_it(arguments):
    with pytest.raises(mg.MinigradError, match="Parameter"):
        mg.Parameter(**arguments)


@pytest.mark.parametrize(
    ("initializer", "mean", "std"),
    [
        (mg.init.constant(3), 3, 0),
        (mg.init.uniform(1, 2), 1.5, 12**-0.5),
        (mg.init.normal(-1, 2), -1, 2),
        (mg.init.fan_in_uniform(25), 0, 0.2 / 3**0.5),
        (mg.init.xavier_uniform(), 0, (2 / (4 * 250)) ** 0.5),
        (mg.init.kaiming_normal(), 0, (2 / (4 * 50)) ** 0.5),
    ],
)
def test_initializers(initializer, mean, std):
    values = mg.Parameter(init=initializer, shape=(200, 50, 4)).data
    assert values.dtype == np.float32
    assert (values.mean(), values.std()) == pytest.approx((mean, std), abs=0.02 * std)


def test_inference_covers_one_model_and_ends_even_on_an_error():
    model, other = nn.Sequential(nn.Dropout()), nn.Dropout()
    with pytest.raises(KeyError), mg.inference(model):
        assert (model[0].training, other.training) == (False, True)
        raise KeyError
    assert model[0].training


def test_print_shows_the_calls_that_would_build_the_model():
    model = nn.Sequential(
        nn.LR(nn.Conv2d(1, 8, 3, bias=False), 0.1),
        nn.Residual(nn.Sequential(act=nn.GELU("tanh"), drop=nn.Dropout(0.2))),
    )
    assert str(model).splitlines() == [
        "Sequential(",
        "  (0): LR(Conv2d(in_channels=1, out_channels=8, kernel_size=(3, 3), bias=False), multiplier=0.1)",
        "  (1): Residual(Sequential(",
        "    (act): GELU(approximate='tanh')",
        "    (drop): Dropout(p=0.2)",
        "  ))",
        ")",
    ]
