"""Planted mistakes: `gradcheck` must name the rule that each one breaks, in a layer, a function or a loss."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import autodiff, losses, nn
from minigrad.autodiff import functional as F
from tests.nn.arrays import assert_same


class Scale(nn.Module):
    """y = w · tanh(x), written rightly."""

    def __init__(self):
        self.w, self.seen = mg.Parameter(np.linspace(0.5, 2, 3)), mg.Buffer(np.zeros(()))

    def traced_forward(self, x):
        return self.w.data * np.tanh(x), x

    def backprop(self, x, dy):
        return dy * self.w.data * (1 - np.tanh(x) ** 2), {"w": (dy * np.tanh(x)).sum(0)}


class WritesDy(Scale):
    def backprop(self, x, dy):
        dw = (dy * np.tanh(x)).sum(0)
        dy *= self.w.data * (1 - np.tanh(x) ** 2)
        return dy, {"w": dw}


class WritesX(nn.Module):
    def traced_forward(self, x):
        x *= 2
        return x, None

    def backprop(self, trace, dy):
        return 2 * dy, {}


class WritesXInForward(Scale):
    traced_forward = Scale.traced_forward

    def forward(self, x):
        return self.w.data * np.tanh(x, out=x)


class WritesXInBackprop(Scale):
    def backprop(self, x, dy):
        result = super().backprop(x, dy)
        x[...] = 0
        return result


class WritesTrace(nn.Module):
    def traced_forward(self, x):
        return np.sin(x), np.cos(x)

    def backprop(self, slope, dy):
        slope *= dy
        return slope, {}


class KeepsXOnSelf(Scale):
    def traced_forward(self, x):
        self.x = x
        return super().traced_forward(x)[0], None

    def backprop(self, trace, dy):
        return super().backprop(self.x, dy)


class KeepsShapeOnSelf(nn.Module):
    def traced_forward(self, x):
        self.rows = len(x)
        return x / len(x), None

    def backprop(self, trace, dy):
        return dy / self.rows, {}


class KeepsMaskOnSelf(nn.Module):
    def traced_forward(self, x):
        self.mask = mg.random.uniform(x.shape, x) < 0.5
        return x * self.mask, None

    def backprop(self, trace, dy):
        return dy * self.mask, {}


class DrawsMaskAgain(KeepsMaskOnSelf):
    def backprop(self, trace, dy):
        return dy * (mg.random.uniform(dy.shape, dy) < 0.5), {}


class UsesUpTrace(Scale):
    def traced_forward(self, x):
        return super().traced_forward(x)[0], iter([x])

    def backprop(self, trace, dy):
        return super().backprop(next(trace), dy)


class AddsUpGradients(Scale):
    total = 0

    def backprop(self, x, dy):
        dx, grads = super().backprop(x, dy)
        self.total = self.total + grads["w"]
        return dx, {"w": self.total}


class ReusesOutput(Scale):
    def traced_forward(self, x):
        out = vars(self).setdefault(f"out{len(x)}", np.empty_like(x))
        return np.multiply(self.w.data, np.tanh(x), out=out), x


class StepsItself(Scale):
    def backprop(self, x, dy):
        dx, grads = super().backprop(x, dy)
        self.w.data -= 0.1 * grads["w"]
        return dx, grads


class ClipsWeight(Scale):
    def traced_forward(self, x):
        self.w.data = np.minimum(self.w.data, 1)
        return super().traced_forward(x)


class CountsInInference(Scale):
    def traced_forward(self, x):
        self.seen.data += 1
        return super().traced_forward(x)


class OtherForward(nn.Module):
    def forward(self, x):
        return 3 * x

    def traced_forward(self, x):
        return 2 * x, None

    def backprop(self, trace, dy):
        return 2 * dy, {}


class ForwardReturnsTrace(OtherForward):
    traced_forward = OtherForward.traced_forward

    def forward(self, x):
        return 2 * x, x


class OtherBackpropParams(Scale):
    def backprop_params(self, x, dy):
        return {"w": (dy * np.tanh(x)).mean(0)}


class NoTrace(Scale):
    def traced_forward(self, x):
        return super().traced_forward(x)[0]


class Swapped(Scale):
    def backprop(self, x, dy):
        return super().backprop(x, dy)[::-1]


MISTAKES = {
    WritesDy: r"backprop of .* writes into dy.* `dy = dy \* 2`",
    WritesX: r"traced_forward of .* writes into x.* `x = x.copy\(\)`",
    WritesXInForward: "The forward of .* writes into x",
    WritesXInBackprop: "backprop of .* writes into x",
    WritesTrace: "writes into the trace",
    KeepsXOnSelf: r"`self.x`.* in the trace",
    KeepsShapeOnSelf: r"`self.rows`.* in the trace",
    KeepsMaskOnSelf: r"`self.mask`.* in the trace",
    DrawsMaskAgain: "draws random numbers",
    UsesUpTrace: "called again",
    AddsUpGradients: "called again",
    ReusesOutput: "a later call overwrites",
    StepsItself: "changes the parameter w. Only the optimizer",
    ClipsWeight: "changes the parameter w",
    CountsInInference: "changes the buffer seen.* self.training",
    OtherForward: "disagrees with `traced_forward`.* delete `forward`",
    ForwardReturnsTrace: "no trace",
    OtherBackpropParams: "disagrees with `backprop` about the gradient of w",
    NoTrace: r"must return \(y, trace\)",
    Swapped: "Swap the two",
}


@pytest.fixture
def x(rng):
    with mg.use_backend("numpy"):
        yield rng.standard_normal((4, 3))


@pytest.mark.parametrize("kind", MISTAKES)
def test_a_broken_rule_is_named_and_nothing_is_left_changed(kind, x):
    layer = kind()
    state, given, stream = layer.state_dict(), x.copy(), mg.random.get_state()
    with pytest.raises(mg.GradientError, match=MISTAKES[kind]) as caught:
        mg.gradcheck(layer, x)
    assert kind.__name__ in str(caught.value)
    assert_same((layer.state_dict(), x), (state, given))
    assert mg.random.get_state() == stream


@pytest.mark.parametrize("kind", MISTAKES)
def test_a_broken_rule_inside_a_model_is_laid_to_its_layer(kind, x):
    model = nn.Sequential(nn.Tanh(), nn.Residual(nn.Sequential(kind())), nn.Linear(3, 2))
    with pytest.raises(mg.GradientError, match=MISTAKES[kind]) as caught:
        mg.gradcheck(model, x)
    assert f"0', {kind.__name__}()" in str(caught.value)


def test_what_is_kept_on_self_only_to_be_looked_at_is_no_mistake(x):
    class Watched(Scale):
        calls = 0

        def traced_forward(self, x):
            self.calls, self.last = self.calls + 1, x
            self.seen.data += self.training
            return super().traced_forward(x)

    assert mg.gradcheck(Watched(), x)


@pytest.mark.parametrize(("factor", "hint"), [(-1, "sign"), (2, "2 times too large"), (1 / 4, "4 times too small")])
def test_a_round_ratio_is_pointed_out(factor, hint, x):
    with pytest.raises(mg.GradientError, match=hint):
        mg.gradcheck(autodiff.pair(np.sin, lambda dy, y, x: factor * dy * np.cos(x)), x)


def product(error):
    @mg.op
    def times(a, b, power):
        return a * b**power

    times.backward(of="a b")(lambda dy, a, b, power: (dy * b**power, error * dy * a * power * b ** (power - 1)))
    return times


@pytest.mark.parametrize("order", [1, 2, 3])
def test_functions_of_arrays_tuples_and_trees(order, x):
    model = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
    for function, given in [
        (np.tanh, x),
        (np.exp, 0.5),
        (np.sin, [1, 2]),
        (np.multiply, (x, x + 1)),
        (lambda a, b: (a @ b.T, (a * a).sum()), (x, x + 1)),
        (lambda pair: np.sin(pair[0])[pair[1]], (x, np.array([0, 0, 2]))),
        (lambda tree: {"y": np.tanh(x @ tree["w"][0] + tree["b"])}, {"w": [x.T], "b": 0.5}),
        (lambda model, x: (model(x) ** 2).sum(), (model, x)),
        (product(1), (x, x + 1, 3)),
        (autodiff.pair(np.exp, lambda dy, y, x: dy * y), x.astype(np.float32)),
    ]:
        assert mg.gradcheck(function, given, order, samples=2)


def test_wrong_functions(x):
    def doubles_dy(dy, y, x):
        dy *= 2
        return dy

    for function, given, message in [
        (product(1.001), (x, x + 1, 3), r"gradient of times is wrong.\nThe gradient of x\[1\] is"),
        (lambda tree: tree["a"] * F.stop_gradient(tree["b"]), {"a": x, "b": x + 1}, r"gradient of x\['b'\] is 0"),
        (lambda model, x: F.stop_gradient(model(x)), (nn.Linear(3, 2), x), r"gradient of x\.0\.weight"),
        (autodiff.pair(lambda x: 2 * x, doubles_dy), x, "writes into dy"),
    ]:
        with pytest.raises(mg.GradientError, match=message):
            mg.gradcheck(function, given)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_losses_take_their_target_either_way(reduction, x):
    labels = np.array([0, 2, 1, 1])
    assert mg.gradcheck(losses.CrossEntropy(reduction=reduction), x, target=labels)
    assert mg.gradcheck(losses.MSE(reduction=reduction), (x, x[::-1].astype(np.float32)))


def test_second_derivatives_of_losses(x):
    assert mg.gradcheck(losses.MSE(), x, 2, target=x[::-1])
    assert mg.gradcheck(losses.CrossEntropy(), x, 2, target=np.array([0, 2, 1, 1]))
    assert mg.gradcheck(lambda y, t: (((y - t) ** 4).sum(), 4 * (y - t) ** 3), x, 2, target=x[::-1])


def test_wrong_losses(x):
    class Halved(losses.Loss):
        def unreduced(self, y, target):
            return (y - target) ** 2, y - target

    def in_place(y, target):
        y -= target
        return (y**2).sum(), 2 * y

    for loss, message in [
        (Halved(), "gradient of y is .* 2 times too small"),
        (in_place, "writes into y"),
        (lambda y, t: ((y - t) ** 2).sum(), r"must return \(value, dy\)"),
        (lambda y, t: (2 * (y - t), ((y - t) ** 2).sum()), r"must return \(value, dy\)"),
    ]:
        with pytest.raises(mg.GradientError, match=message):
            mg.gradcheck(loss, x, target=x[::-1])
    with pytest.raises(mg.MinigradError, match="target="):
        mg.gradcheck(losses.MSE(), x, x)


@pytest.mark.parametrize("statistic", ["mean", "inverse_std"])
def test_a_constant_statistic_passes_the_first_order_and_fails_the_second(statistic, x):
    class Planted(nn.LayerNorm):
        def traced_forward(self, x):
            y, trace = super().traced_forward(x)
            return y, trace._replace(**{statistic: F.stop_gradient(getattr(trace, statistic))})

    assert mg.gradcheck(nn.LayerNorm(3), x, order=3, samples=2)
    assert mg.gradcheck(Planted(3), x)
    with pytest.raises(mg.GradientError, match=r"(?s)order 2 of Planted.*gradient of x is.*saved mean"):
        mg.gradcheck(Planted(3), x, order=2)


def test_a_mistake_of_the_third_order_alone(x):
    cos = autodiff.pair(np.cos, lambda dy, y, x: -dy * F.stop_gradient(np.sin(x)))
    sin = autodiff.pair(np.sin, lambda dy, y, x: dy * cos(x))
    assert mg.gradcheck(sin, x, order=2)
    with pytest.raises(mg.GradientError, match="order 3"):
        mg.gradcheck(sin, x, order=3)


def test_a_backward_that_cannot_run_on_tensors_says_so(x):
    class OnArrays(Scale):
        def backprop(self, x, dy):
            return super().backprop(np.asarray(x), dy)

    assert mg.gradcheck(Scale(), x, order=2) and mg.gradcheck(OnArrays(), x)
    with pytest.raises(mg.MinigradError, match="on Tensors"):
        mg.gradcheck(OnArrays(), x, order=2)
