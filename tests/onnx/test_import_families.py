"""The source, the gradients and the results of one model for each family of operators.

After a deliberate change to the generated source, run this file with UPDATE_SNAPSHOTS=1 and read the difference.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad.core.trees import leaves
from minigrad.onnx import load
from tests.onnx.families import FAMILIES
from tests.onnx.graphs import as_argument, random_inputs, run, source

SNAPSHOTS = Path(__file__).parent / "snapshots"


@pytest.mark.parametrize("family", FAMILIES)
def test_the_source_is_as_pinned(family):
    text, snapshot = source(FAMILIES[family]), SNAPSHOTS / f"{family}.py"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(text)
    assert text == snapshot.read_text()


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"quantization"}))
def test_gradients_agree_with_finite_differences(family):
    mg.gradcheck(load(FAMILIES[family]), as_argument(random_inputs(FAMILIES[family])))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_backend_gives_the_same(family, backend):
    x = as_argument(random_inputs(FAMILIES[family]))
    with mg.use_backend("numpy"):
        expected = run(load(FAMILIES[family]), x)
    for a, b in zip(leaves(run(load(FAMILIES[family]), x)), leaves(expected), strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)
