"""The manual's list of taped functions is made from the code. `python -m tests.docs.test_numpy_functions` renews it."""

from pathlib import Path

import numpy as np

from minigrad.autodiff import functional
from minigrad.autodiff.overrides import OVERRIDES, SCIPY_OVERRIDES
from tests.autodiff.calls import name_of

PAGE = Path(__file__).parents[2] / "docs" / "numpy-functions.md"
INTRODUCTION = """# Supported functions

These take Tensors, as do the operators and the array methods of the same names. Truths, positions and counts come
back as plain arrays. [NumPy on the tape](numpy.md) has the conventions, and the differences from NumPy and PyTorch.
This page is generated from the code.

| Where | Functions |
|---|---|
"""


def page():
    rows = {"Ufuncs of `numpy`": [], "Other functions of `numpy`": []}
    for function in OVERRIDES:
        if (name := name_of(function)) is None:
            continue
        owner, _, short = name.rpartition(".")
        if isinstance(getattr(function, "__self__", None), np.ufunc):
            row, short = f"The method `{short}` of", owner.removeprefix("np.")
        elif owner == "np":
            row = "Ufuncs of `numpy`" if isinstance(function, np.ufunc) else "Other functions of `numpy`"
        else:
            row = f"`numpy{owner.removeprefix('np')}`"
        rows.setdefault(row, []).append(short)
    rows = dict([*list(rows.items())[:2], *sorted(list(rows.items())[2:])])
    rows["`scipy.special`"] = ["digamma", *(name.lstrip("_") for name in SCIPY_OVERRIDES)]  # its other name is psi
    rows["`minigrad.autodiff.functional`"] = functional.__all__
    lines = [f"| {row} | {' '.join(f'`{name}`' for name in sorted(set(names)))} |\n" for row, names in rows.items()]
    return INTRODUCTION + "".join(lines)


def test_the_list_is_the_codes():
    assert PAGE.read_text(encoding="utf-8") == page(), "run `python -m tests.docs.test_numpy_functions`"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
