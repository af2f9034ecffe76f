"""The launcher refuses what a raw kernel would misread."""

import numpy as np
import pytest

import minigrad as mg
from tests.kernels.cuda.comparing import family

pytestmark = pytest.mark.usefixtures("gpu")


def activate(**changes):
    x, y = mg.asarray([[-1, 2], [3, -4]], np.float32), mg.asarray(np.zeros((2, 2), np.float32))
    arguments = {"x": x, "bias": None, "sums": None, "y": y, "count": 4, "columns": 2, "kind": 0} | changes
    family("elementwise").SOURCE.launch("activate", family("launcher").each(4), *arguments.values())
    return mg.to_numpy(y).tolist()


def test_numbers_are_cast_to_the_declared_type():
    assert activate(count=np.int8(4), kind=np.int64(0)) == [[0, 2], [3, 0]]


def test_an_input_in_another_order_is_copied():
    assert activate(x=mg.asarray([[-1, 2], [3, -4]], np.float32)[::-1, ::-1].T) == [[0, 2], [3, 0]]
    assert activate(x=mg.asarray([[-1, 2], [3, -4]], np.float32).T) == [[0, 3], [2, 0]]


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match=r"x of activate must be a device array of float32, not numpy\.ndarray"):
        activate(x=np.ones(4, np.float32))
    with pytest.raises(TypeError, match="float64"):
        activate(x=mg.asarray(np.ones(4)))
    with pytest.raises(ValueError, match="y of activate is written to"):
        activate(y=mg.asarray(np.ones((2, 2), np.float32)).T)
    with pytest.raises(TypeError, match="count of activate must be a number that fits i64"):
        activate(count=4.0)
    for too_large in (2**31, np.int64(2**31)):
        with pytest.raises(OverflowError):
            activate(kind=too_large)
    with pytest.raises(ValueError, match="longer"):
        activate(one_too_many=1)


def test_the_names_of_activations_and_faults_stand_in_the_order_of_their_enums():
    elementwise = family("elementwise")
    assert "{ " + ", ".join(elementwise.ACTIVATIONS).upper() + " }" in elementwise.SOURCE.code
    error_flag = family("error_flag")
    assert ", ".join(f"BAD_{kind.upper()}" for kind in error_flag.KINDS[1:]) + " }" in error_flag.SOURCE.code
