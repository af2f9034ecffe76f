"""Impossible settings and inputs are refused by name, before any kernel can read outside an array."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.errors import ConfigError, InputTypeError, ShapeError
from tests.nn.feed_forward_cases import CASES


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Linear(0, 3), "Linear needs in_features"),
        (lambda: nn.Linear(3, 2.0), "Linear needs out_features"),
        (lambda: nn.Conv2d(4, 6, 3, groups=4), "groups=4 to divide both in_channels=4 and out_channels=6"),
        (lambda: nn.Conv2d(1, 1, (3, 3, 3)), "kernel_size to be one value, or one for each of 2"),
        (lambda: nn.Conv2d(1, 1, 3, stride=0), "Conv2d needs stride"),
        (lambda: nn.Conv2d(1, 1, 3, padding=-1), "Conv2d needs padding"),
        (lambda: nn.Conv2d(1, 1, 3, padding=((1, 2, 3), 0)), "before, after"),
        (lambda: nn.Conv2d(1, 1, 3, padding="full"), "'same', 'valid'"),
        (lambda: nn.Conv2d(1, 1, 3, 2, "same"), "stride=2"),
        (lambda: nn.Conv1d(1, 1, 3, padding_mode="mirror"), "padding_mode to be one of"),
        (lambda: nn.ConvTranspose2d(1, 1, 3, 2, output_padding=2), "output_padding=2"),
        (lambda: nn.MaxPool2d(2, padding=2), "at most half"),
        (lambda: nn.AvgPool2d(2, divisor_override=0), "divisor_override"),
        (lambda: nn.AdaptiveAvgPool2d((0, 2)), "output_size"),
        (nn.Upsample, "either `size` or `scale_factor`"),
        (lambda: nn.Upsample(scale_factor=0), "scale_factor"),
        (lambda: nn.Upsample(4, mode="cubic"), "mode to be one of"),
        (lambda: nn.Upsample(4, align_corners=True), "only in a linear mode"),
        (lambda: nn.Upsample((4, 4, 4), mode="bilinear"), "cannot resize"),
        (lambda: nn.ZeroPad2d((1, 2)), "one number or 4"),
        (lambda: nn.ReflectionPad1d(-1), "at least 0"),
        (lambda: nn.ConstantPad1d(1, "x"), "value to be a number"),
        (lambda: nn.Dropout(1.5), "Dropout needs p to be from 0 to 1"),
        (lambda: nn.Softmax(temperature=0), "temperature"),
        (lambda: nn.Softmax(dim=1.0), "Softmax needs dim to be the number of an axis"),
        (lambda: nn.Softplus(beta=0), "beta"),
        (lambda: nn.GELU("fast"), "'none', 'tanh'"),
        (lambda: nn.BatchNorm2d(3, momentum=np.nan), "momentum"),
        (lambda: nn.GroupNorm(4, 6), "num_groups=4 to divide num_channels=6"),
        (lambda: nn.LayerNorm(()), "normalized_shape"),
        (lambda: nn.Unflatten(1, (-1, -1)), "one -1 at most"),
        (nn.Parallel, "at least one branch"),
        (lambda: nn.Parallel(nn.ReLU(), join="mean"), "'sum', 'concat'"),
        (lambda: nn.Parallel(nn.ReLU(), dim=1), "no use for `dim`"),
        (lambda: nn.Sequential({"a.b": nn.ReLU()}), "cannot name a layer 'a.b'"),
        (lambda: nn.Sequential(forward=nn.ReLU()), "cannot name a layer 'forward'"),
        (lambda: nn.LR(nn.ReLU(), -1), "multiplier"),
        (lambda: nn.ReLU().astype(np.float16), "float32 or float64"),
    ],
)
def test_impossible_settings(build, message):
    with pytest.raises(ConfigError, match=message):
        build()


@pytest.mark.parametrize(
    ("build", "shape", "message"),
    [
        (lambda: nn.Linear(12, 2), (5, 3, 4), "12 features on the last axis.*Flatten"),
        (lambda: nn.Linear(3, 2), (5, 3, 4), "on axis 1, move them last"),
        (lambda: nn.Conv2d(3, 2, 3), (5, 8, 8, 3), "3 channels on axis 1.*moveaxis"),
        (lambda: nn.Conv2d(1, 2, 3), (5, 8, 8), r"\(B, C, H, W\).*x\[:, None\]"),
        (lambda: nn.Conv2d(1, 2, 3, dilation=(1, 2)), (5, 1, 8, 4), r"at least \(3, 5\).*kernel is larger"),
        (lambda: nn.Conv1d(1, 2, 3, padding=2, padding_mode="reflect"), (5, 1, 2), r"at least \(3,\)"),
        (lambda: nn.ConvTranspose1d(1, 2, 2, padding=2), (5, 1, 2), "leaves some output"),
        (lambda: nn.MaxPool2d(2), (5, 1, 1, 4), r"at least \(2, 2\)"),
        (lambda: nn.AvgPool1d(2, padding=1), (5, 1, 0), r"at least \(1,\)"),
        (lambda: nn.AdaptiveAvgPool1d(2), (5, 1, 0), "something to average"),
        (lambda: nn.Upsample(scale_factor=0.25), (5, 1, 3), "at least one entry"),
        (lambda: nn.Upsample(4, mode="bilinear"), (5, 1, 3), r"\(B, C, H, W\)"),
        (lambda: nn.CircularPad1d(4), (5, 1, 3), r"at least \(4,\)"),
        (lambda: nn.ZeroPad1d(-2), (5, 1, 3), r"at least \(4,\)"),
        (lambda: nn.BatchNorm1d(3), (5, 3, 4, 4), r"\(B, C\) or \(B, C, L\)"),
        (lambda: nn.BatchNorm2d(3), (5, 1, 4, 4), "3 channels"),
        (lambda: nn.InstanceNorm1d(3), (5, 3, 1), "more than one value"),
        (lambda: nn.GroupNorm(1, 3), (5,), "3 channels"),
        (lambda: nn.LayerNorm((3, 4)), (5, 4, 3), r"last axes of \(3, 4\)"),
        (lambda: nn.RMSNorm(4), (5, 1), "4 features"),
        (lambda: nn.Bias(4), (5, 1), "4 features"),
        (lambda: nn.PReLU(4), (5, 1), "4 channels"),
        (lambda: nn.Softmax(2), (5, 4), "an axis 2"),
        (nn.GLU, (5, 3), "an even size"),
        (nn.Dropout2d, (5, 3), r"\(B, C, H, W\)"),
        (lambda: nn.Flatten(2, 1), (5, 3, 4), "not after"),
        (lambda: nn.Unflatten(1, (2, -1)), (5, 3), "a multiple of 2"),
    ],
)
@pytest.mark.parametrize("method", ["forward", "traced_forward"])
def test_a_wrong_shape_names_the_path_what_was_expected_and_what_came(build, shape, message, method):
    model = nn.Sequential(body=nn.Sequential(nn.Identity(), nn.LR(build(), 0.5)))
    with pytest.raises(ShapeError, match=message) as caught:
        getattr(model, method)(np.ones(shape, np.float32))
    assert "Layer 'body.1'" in str(caught.value)
    assert f"got shape {shape}" in str(caught.value)


@pytest.mark.parametrize("case", [case for case in CASES if case.build is not nn.Identity], ids=lambda case: case.label)
def test_a_gradient_that_would_broadcast_is_refused(case, rng):
    module = case.build()
    y, trace = module.traced_forward(case.x(rng))
    with pytest.raises(ShapeError, match="a gradient with the shape of its output"):
        module.backprop(trace, y[:1])


@pytest.mark.parametrize("x", [["a", "b"], None, [1j, 2], (np.ones(2), np.ones(2))], ids=repr)
@pytest.mark.parametrize("build", [nn.ReLU, nn.Flatten, lambda: nn.Linear(2, 2)])
def test_what_is_not_real_numbers_is_refused(build, x):
    with pytest.raises(InputTypeError):
        build()(x)


@pytest.mark.parametrize(
    ("child", "message"), [(nn.ReLU, r"Call it: ReLU\(...\)"), ([nn.ReLU()], "Unpack it"), (np.tanh, "holds modules")]
)
@pytest.mark.parametrize("container", [nn.Sequential, nn.Parallel, nn.Residual, nn.Recompute])
def test_a_container_holds_only_modules(container, child, message):
    with pytest.raises(mg.MinigradError, match=message):
        container(child)
