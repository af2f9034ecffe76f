"""Every library layer's own code runs on Tensors, and what its `backprop` computes there can be differentiated."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff.graph import value
from minigrad.core.parameter import substituted
from minigrad.core.trees import leaves, map_leaves
from tests.nn.arrays import assert_same, is_float, map_arrays, scramble
from tests.nn.test_contract import CASES, KINDS, gradient_for, in_float64


@pytest.fixture(
    params=CASES, ids=[f"{kind.__name__} {case.label}".strip() for kind, case in zip(KINDS, CASES, strict=True)]
)
def case(request):
    return request.param


def all_three(module, x, dy):
    mg.seed(1)
    inferred = module.forward(x)
    y, trace = module.traced_forward(x)
    return inferred, y, *module.backprop(trace, dy)


def test_the_three_methods_give_the_same_on_tensors(case, backend, rng):
    module, x = scramble(case.build(), rng), map_arrays(mg.asarray, case.x(rng))
    start, dy = module.state_dict(), gradient_for(module(x))
    expected, after = all_three(module, x, dy), module.state_dict()

    module.load_state_dict(start)
    x, dy = map_arrays(lambda array: mg.Tensor(array, True) if is_float(array) else array, (x, dy))
    with substituted({parameter: mg.Tensor(parameter.data, True) for parameter in module.parameters().values()}):
        results = all_three(module, x, dy)
    assert isinstance(leaves(results[1])[0], mg.Tensor)
    assert_same(map_leaves(value, results), expected, 5e-5)
    assert_same(module.state_dict(), after, 5e-5)


def test_the_gradient_of_backprop_matches_finite_differences(case, rng):
    with mg.use_backend("numpy"):
        module, x = scramble(case.build(), rng).astype(np.float64), in_float64(case.x(rng))
        dy = gradient_for(module(x))
        parameters = {path: parameter for path, parameter in module.parameters().items() if not parameter.frozen}

        def penalty(module, x):
            mg.seed(1)
            with substituted({buffer: buffer.data.copy() for buffer in module.buffers().values()}):
                trace = module.traced_forward(x)[1]
            return sum((grad**2).sum() for grad in leaves(module.backprop(trace, dy)) if grad is not None)

        # Only the first array of a tuple moves: the others may be masks, which a layer treats as constants.
        first = leaves(x)[0]
        moves = {path: rng.standard_normal(parameter.shape) for path, parameter in parameters.items()}
        move = rng.standard_normal(first.shape)

        def moved(step):
            shifted = {parameter: parameter.data + step * moves[path] for path, parameter in parameters.items()}
            with substituted(shifted):
                return penalty(module, map_leaves(lambda a: a + step * move if a is first and is_float(a) else a, x))

        grads, (dx,) = mg.grad(lambda module, given: penalty(module, given[0]), (0, 1))(module, (x,))
        slope = sum((grad * moves[path]).sum() for path, grad in mg.flatten(grads).items())
        slope += (leaves(dx)[0] * move).sum() if is_float(first) else 0
        assert slope == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, rel=1e-5, abs=1e-6)
