"""Running one of ONNX's node tests, and judging its result."""

import copy
import dataclasses
import warnings

import numpy as np
import onnx
from onnx import numpy_helper

import minigrad as mg
from minigrad.core.trees import leaves, map_leaves
from minigrad.onnx import backend


def node_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases overflow on purpose
        return load_model_tests(kind="node")


def as_array(x):
    if isinstance(x, list):
        return [as_array(item) for item in x]
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x if x is None else np.asarray(x)


def assert_same(found, expected, rtol, atol):
    """As ONNX's own runner compares: dtypes and shapes exactly, and numbers within the case's tolerance."""
    if expected is None:
        assert found is None
    elif isinstance(expected, list):
        assert isinstance(found, list)
        for a, b in zip(found, expected, strict=True):
            assert_same(a, b, rtol, atol)
    else:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(found, expected)
        else:
            rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
            np.testing.assert_allclose(found.astype(np.float64), expected.astype(np.float64), rtol, atol)


def with_weights(case):
    """The case with every input but the first as an initializer, which is what makes layers and folds constants."""
    model, (inputs, outputs) = copy.deepcopy(case.model), case.data_sets[0]
    for declared, x in zip(model.graph.input[1:], as_array(list(inputs[1:])), strict=True):
        if not declared.type.HasField("tensor_type"):
            return case
        model.graph.initializer.append(numpy_helper.from_array(x, declared.name))
    return dataclasses.replace(case, model=model, data_sets=[(inputs[:1], outputs)])


def with_free_sizes(case):
    """The case with no size of any input or output known before it runs."""
    model = copy.deepcopy(case.model)
    for declared in [*model.graph.input, *model.graph.output]:
        for axis in declared.type.tensor_type.shape.dim:
            axis.dim_param = "n"
    return dataclasses.replace(case, model=model)


def check_training(case):
    """On the tape the case gives its inference results, and each float input's gradient has its shape."""
    module, (inputs, _) = backend.prepare(case.model).module, case.data_sets[0]
    inputs = as_array(list(inputs))
    x = inputs[0] if len(inputs) == 1 else tuple(inputs)
    with np.errstate(all="ignore"), mg.inference(module):
        y, trace = module.traced_forward(x)
        for found, expected in zip(leaves(y), leaves(module.forward(x)), strict=True):
            assert_same(as_array(found), as_array(expected), 1e-3, 1e-4)
        dx, _ = module.backprop(trace, map_leaves(lambda leaf: None if leaf is None else np.ones_like(leaf), y))
    assert all(grad is None or grad.shape == leaf.shape for grad, leaf in zip(leaves(dx), leaves(x), strict=True))


def check(case):
    """Import a case and compare its outputs. Returns the prepared model."""
    prepared = backend.prepare(case.model)
    if mg.get_backend() == "cuda" and "ml_dtypes" not in prepared._translation.code:  # types only the host has
        prepared = backend.prepare(case.model, "CUDA")
    for inputs, outputs in case.data_sets:
        assert_same(list(prepared.run(as_array(list(inputs)))), as_array(list(outputs)), case.rtol, case.atol)
    return prepared
