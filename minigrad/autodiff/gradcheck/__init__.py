"""`mg.gradcheck`. It checks modules: `contract.py` the rules that they keep, and `differences.py` their gradients.

A function, a loss and a derivative are each made into a module first, in `subjects.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad.autodiff.gradcheck.contract import check_contract
from minigrad.autodiff.gradcheck.differences import Probe, wrong_gradients
from minigrad.autodiff.gradcheck.subjects import Subject, derivative_of, subject_of
from minigrad.backend.arrays import is_float
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Owned
from minigrad.errors import ConfigError, GradientError

_HIGHER_ORDER_ADVICE = (
    "Its lower derivatives are right, so the backward pass takes for a constant something that depends on the input "
    "or a parameter, such as a saved mean. Compute that with array code, without `stop_gradient` or a Tensor's `.data`."
)


def gradcheck(
    module: Any, x: Any, order: int = 1, *, target: Any = None, rtol: float = 1e-4, samples: int = 128
) -> bool:
    """Return True if a module, a loss or a function is right at `x`, or raise a GradientError that names the mistake.

        gradcheck(layer, x)    gradcheck(loss, y, target=labels)    gradcheck(np.tanh, x, order=2)

    The contract comes first: what the methods return, that they leave their arguments and the parameters alone, that
    a trace outlives other passes, and that `forward` and `backprop_params` agree with their longer forms.

    Then the derivatives up to `order` are compared with finite differences in float64, for every floating-point input
    and every parameter that is not frozen: entry by entry, or at `samples` entries where it has more, and then as a
    whole along a random direction. In a tuple, an input whose gradient is None is taken for a mask.
    The module, its buffers and the random stream are left as they were.
    """
    if not isinstance(order, int | np.integer) or order < 1:
        raise ConfigError("gradcheck's third argument is the order: 1, 2 or more. Give a loss's target as `target=`.")
    if not 0 <= rtol < 1 or samples < 0:
        raise ConfigError(f"gradcheck needs 0 <= rtol < 1 and samples >= 0, not rtol={rtol} and samples={samples}.")
    subject = subject_of(module, x, target)
    with _in_float64(subject.module):
        check_contract(subject)
        probe = Probe(subject)
        if faults := wrong_gradients(probe, rtol, samples):
            backward = "backprop" if subject.module is module else "gradient"
            raise GradientError("\n".join([f"The {backward} of {subject.title} is wrong.", *faults]))
        for reached in range(2, order + 1):
            # A gradient may be a small difference of large terms, which keeps their rounding error.
            probe = Probe(derivative_of(probe.subject, probe.dy, probe.arrays()), least_noise=probe.noise)
            _check_higher_order(subject, probe, reached, rtol, samples)
    return True


def _check_higher_order(subject: Subject, probe: Probe, order: int, rtol: float, samples: int) -> None:
    if faults := wrong_gradients(probe, rtol, samples):
        first = f"The derivative of order {order} of {subject.title} is wrong. Going back through its backward pass:"
        raise GradientError("\n".join([first, *faults, _HIGHER_ORDER_ADVICE]))


@contextmanager
def _in_float64(module: Module) -> Iterator[None]:
    """Lend the module float64 copies of its arrays, and then give it back the very arrays that it had."""
    originals = [(member, member.data) for _, member in walk(module) if isinstance(member, Owned)]
    try:
        for owned, data in originals:
            owned.data = data.astype(np.float64 if is_float(data) else data.dtype)
        yield
    finally:
        for owned, data in originals:
            owned.data = data
