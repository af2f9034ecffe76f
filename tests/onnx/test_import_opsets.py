"""Operators whose meaning or form has changed, each in an opset of its own time, beside ONNX Runtime."""

import numpy as np
import pytest

from minigrad.core.trees import leaves
from minigrad.onnx import load
from tests.onnx.families import FAMILIES
from tests.onnx.graphs import as_argument, floats, model, random_inputs, run, run_in_onnx_runtime

WEIGHTS = {"up": floats([1, 1, 1.5, 2]), "down": floats([1, 1, 0.6, 0.7]), "none": floats([])}
WEIGHTS |= {"per_group": (2,), "per_channel": (4,), "variance": floats([1, 2, 3, 4]), "w": (4, 2, 3, 3)}
CASES = [
    *((opset, f"{op}(x)") for opset in (7, 11, 13) for op in ("Softmax", "LogSoftmax", "Hardmax")),
    *((opset, "Softmax<axis = 2>(x)") for opset in (11, 13)),
    (7, "Clip<min = -0.5, max = 0.25>(x)"),
    (7, "Clip<min = 0.0>(x)"),
    (7, 'Pad<pads = [0, 0, 1, 2, 0, 0, 2, 1], mode = "reflect">(x)'),
    (7, "Pad<pads = [0, 0, 1, -1, 0, 0, 0, 1], value = 1.5>(x)"),
    (9, "Slice<starts = [1, -3], ends = [1000, -1], axes = [1, 3]>(x)"),
    (7, "Unsqueeze<axes = [0, 3]>(x)"),
    (11, "ReduceSum<axes = [1, -1], keepdims = 0>(x)"),
    (17, "ReduceMax<axes = [2]>(x)"),
    (9, "TopK<k = 2, axis = 2>(x)"),
    (11, "Split<axis = 1, split = [1, 3]>(x)"),
    (7, "Dropout<ratio = 0.3>(x)"),
    (7, 'Upsample<scales = [1.0, 1.0, 2.0, 3.0], mode = "nearest">(x)'),
    (9, 'Upsample<mode = "linear">(x, up)'),
    *((10, f'Resize<mode = "{mode}">(x, {by})') for mode in ("nearest", "linear") for by in ("up", "down")),
    (11, 'Resize<mode = "linear">(x, none, up)'),
    (11, 'Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, none, down)'),
    (7, "BatchNormalization<spatial = 1>(x, per_channel, per_channel, per_channel, variance)"),
    (18, "GroupNormalization<num_groups = 2>(x, per_group, per_group)"),
    (21, "GroupNormalization<num_groups = 2>(x, per_channel, per_channel)"),
    (7, "AveragePool<kernel_shape = [3, 3], pads = [1, 0, 1, 2]>(x)"),
    (10, "MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)"),
    *((11, f'ConvTranspose<auto_pad = "SAME_{side}", strides = [2, 2]>(x, w)') for side in ("UPPER", "LOWER")),
]


def agree(proto):
    inputs = random_inputs(proto)
    found = leaves(run(load(proto), as_argument(inputs)))
    for a, b in zip(found, run_in_onnx_runtime(proto, inputs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.peers
@pytest.mark.parametrize(("opset", "node"), CASES)
def test_an_operator_means_what_it_meant_in_its_opset(opset, node):
    outputs = "y, other" if node.startswith(("TopK", "Split")) else "y"
    proto = model(f"g (float[N, 4, 5, 7] x) => (float[] y) {{ {outputs} = {node} }}", opset, **WEIGHTS)
    agree(proto)


@pytest.mark.peers
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_agrees_with_onnx_runtime(family):
    agree(FAMILIES[family])


@pytest.mark.peers
def test_a_real_signal_may_lack_its_last_axis_as_in_pytorchs_exports():
    text = "g (float[N, 12] x) => (float[] y) { y = STFT(x, step, window) }"
    agree(model(text, step=np.array(2), window=(4,)))


@pytest.mark.parametrize(("opset", "expected"), [(23, np.nan), (24, 240)])
def test_infinity_saturates_in_unsigned_zero_floats_only_from_opset_24(opset, expected):
    proto = model("g (float[1] x) => (float[1] y) { narrow = Cast<to = 18>(x)  y = Cast<to = 1>(narrow) }", opset)
    np.testing.assert_equal(run(load(proto), floats([np.inf])), [expected])
