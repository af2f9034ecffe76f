"""Resizing signals, images and volumes."""

from typing import Any

from minigrad.autodiff.elementwise import floats
from minigrad.autodiff.functional.arguments import each_axis, require
from minigrad.core.arguments import each_axis as for_each_axis
from minigrad.core.arguments import one_of, real_number
from minigrad.errors import ConfigError
from minigrad.ops import resample as ops
from minigrad.ops.windows import Sizes

RANKS = {"nearest": (1, 2, 3), "nearest-exact": (1, 2, 3), "linear": (1,), "bilinear": (2,), "trilinear": (3,)}


def interpolate(
    x: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Any:
    """Resize the spatial axes of x (B, C, ...) to `size`, or by `scale_factor`, as `nn.Upsample` does."""
    x, ranks = floats(x), RANKS[one_of(interpolate, "mode", mode, tuple(RANKS))]
    if (size is None) == (scale_factor is None):
        raise ConfigError("interpolate needs either `size` or `scale_factor`, and not both.")
    if align_corners and mode.startswith("nearest"):
        raise ConfigError(f"interpolate can align corners only in a linear mode, not in {mode!r}.")
    rank = x.ndim - 2
    require(rank in ranks, "interpolate", f"{' or '.join(map(str, ranks))} spatial axes in mode {mode!r}", x=x)
    if size is None:
        factors = for_each_axis(interpolate, "scale_factor", scale_factor, rank)
        scale_factor = tuple(real_number(interpolate, "scale_factor", factor, least=1e-9) for factor in factors)
    else:
        size = each_axis("size", size, rank)
    sizes = resized(x.shape[2:], size, scale_factor)
    require(0 not in (*x.shape[2:], *sizes), "interpolate", "at least one entry along each spatial axis", x=x)
    exact = None if recompute_scale_factor else scale_factor
    return ops.resample(x, stencils(x.shape[2:], sizes, exact, mode, bool(align_corners)))


def resized(inputs: Sizes, size: Any, scale_factor: Any) -> Sizes:
    """The spatial size of the output. `size`, or else `scale_factor`, is one number or a tuple of one for each axis."""
    if size is not None:
        return _each(size, inputs)
    return tuple(int(n * factor) for n, factor in zip(inputs, _each(scale_factor, inputs), strict=True))


def stencils(inputs: Sizes, outputs: Sizes, scale_factor: Any, mode: str, align_corners: bool) -> list[ops.Stencil]:
    """For each axis, which inputs make each output. Without a `scale_factor`, the sizes say how far apart they are."""
    found = []
    for old, new, factor in zip(inputs, outputs, _each(scale_factor, inputs), strict=True):
        step = old / new if factor is None else 1 / factor
        if mode == "nearest" and len(inputs) == 2 and new in (old, 2 * old):
            step = old / new  # on images, PyTorch reads a factor such as 2.1 as 2 if the size is the same
        if mode.startswith("nearest"):
            found.append(ops.nearest(old, new, step, mode == "nearest-exact"))
        else:
            found.append(ops.linear(old, new, step, align_corners))
    return found


def _each(given: Any, inputs: Sizes) -> tuple[Any, ...]:
    return given if isinstance(given, tuple) else (given,) * len(inputs)
