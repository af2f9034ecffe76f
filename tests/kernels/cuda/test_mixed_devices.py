"""Where host and device arrays meet, the one is moved, or the error says how."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn, optim
from minigrad.errors import InputTypeError
from tests.kernels.cuda.comparing import floats
from tests.nn.arrays import assert_same, is_float, map_arrays, scramble
from tests.nn.test_contract import CASES, FLOAT32, KINDS

pytestmark = pytest.mark.usefixtures("gpu")


def step(module, x, dy_backend):
    mg.seed(1)
    inferred, (y, trace) = module(x), module.traced_forward(x)
    dy = map_arrays(lambda array: mg.asarray(array, backend=dy_backend) if is_float(array) else None, y)
    return inferred, y, *module.backprop(trace, dy)


@pytest.mark.parametrize("case", CASES, ids=[kind.__name__ for kind in KINDS])
def test_a_module_takes_a_batch_and_a_gradient_from_the_other_device(case, rng):
    with mg.use_backend("numpy"):
        module, x = scramble(case.build(), rng), case.x(rng)
        state, expected = module.state_dict(), step(module, x, "numpy")
        for home, other in [("cuda", "numpy"), ("numpy", "cuda")]:
            module.to(home).load_state_dict(state)
            moved = map_arrays(lambda array, other=other: mg.asarray(array, backend=other), x)
            assert_same(step(module, moved, other), expected, FLOAT32)


def test_a_loss_takes_a_target_from_the_other_device():
    y = np.float32([[1, 2], [4, 3]])
    for loss, target in [(losses.CrossEntropy(), np.array([0, 1])), (losses.MSE(), y.T)]:
        for pair in [(mg.asarray(y), target), (y, mg.asarray(target))]:
            assert_same(loss(*pair), loss(y, target), 1e-6)


def test_a_tied_weight_stays_one_on_its_way_to_the_device_and_back():
    with mg.use_backend("numpy"):
        first, second, optimizer = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False), optim.SGD(0.1)
        second.weight = first.weight
        model = nn.Sequential(first, second)
        for device in ("cuda", "numpy"):
            model.to(device).load_state_dict({"0.weight": [[2]]})
            trace = model.traced_forward(np.float32([[3]]))[1]
            optimizer.step(model, model.backprop(trace, np.ones((1, 1)))[1])
            assert second.weight is first.weight
            assert first.weight.item() == pytest.approx(0.8)


class Recurrence(nn.Taped):
    """Written with no thought of a GPU."""

    def __init__(self):
        self.cell = nn.Linear(5, 2)

    def call(self, x):
        h = np.zeros((len(x), 2), np.float32)
        for t in range(x.shape[1]):
            h = np.tanh(self.cell(np.concatenate([x[:, t], h], 1))) * np.float32([1, -1])
        return h @ np.eye(2, dtype=np.float32)


def test_the_tape_moves_the_host_arrays_that_a_call_makes(rng):
    model, x = Recurrence(), floats(rng, 4, 3, 3)
    got = step(model, x, "cuda")
    assert mg.xp(got[0]) is not np
    with mg.use_backend("numpy"):
        assert_same(got, step(model.to("numpy"), x, "numpy"), FLOAT32)


@pytest.mark.parametrize(
    "mix",
    [
        lambda ids: ids + np.arange(2),
        lambda ids: np.concatenate([ids, np.arange(2)]),
        lambda ids: np.arange(2)[ids],
        lambda ids: ids @ np.arange(2),
    ],
)
def test_among_plain_arrays_the_error_says_how(mix):
    class Mixing(Recurrence):
        def call(self, ids):
            return mix(ids)

    for call in (Mixing(), Mixing().traced_forward):
        with pytest.raises(InputTypeError, match=r"like=x.*mg\.asarray"):
            call(np.array([1, 0]))
