"""Checks that an input has the axes, channels and spatial size that a layer needs."""

from minigrad.backend.arrays import Array
from minigrad.core.checks import shape_error
from minigrad.core.module import Module
from minigrad.ops.windows import Padding, Sizes, output_size, spans

LAYOUTS = {0: "(B, C)", 1: "(B, C, L)", 2: "(B, C, H, W)", 3: "(B, C, D, H, W)"}


def find_axis(module: Module, dim: int, x: Array) -> int:
    """`dim` counted from the start. Refuses an input that has no such axis."""
    if not -x.ndim <= dim < x.ndim:
        raise shape_error(module, f"an input that has an axis {dim}", x.shape)
    return dim % x.ndim


def check_rank(module: Module, x: Array, *ranks: int) -> None:
    """Refuse an input that is not a batch of channels with one of these numbers of spatial axes."""
    if x.ndim - 2 not in ranks:
        fix = "For one sample pass x[None]; for one channel, x[:, None]." if x.ndim - 1 in ranks else ""
        raise shape_error(module, f"shape {' or '.join(LAYOUTS[rank] for rank in ranks)}", x.shape, fix)


def check_channels(module: Module, x: Array, channels: int) -> None:
    """Refuse an input that has not `channels` entries along axis 1."""
    if x.shape[1:2] != (channels,):
        last = x.ndim > 2 and x.shape[-1] == channels
        fix = "If the channels are last, use np.moveaxis(x, -1, 1)." if last else "Check the layer before it."
        raise shape_error(module, f"{channels} channel{'s' * (channels != 1)} on axis 1", x.shape, fix)


def check_windows(
    module: Module, shape: Sizes, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes
) -> Sizes:
    """The number of windows along each spatial axis. Refuses an input that is smaller than one window."""
    windows = output_size(shape[2:], kernel, stride, padding, dilation)
    if min(windows) < 1 or 0 in shape[2:]:
        least = tuple(max(span - sum(pair), 1) for span, pair in zip(spans(kernel, dilation), padding, strict=True))
        fix = "The kernel is larger than the input: use a smaller one, more padding, or less pooling before it."
        raise shape_error(module, f"a spatial size of at least {least}", shape, fix)
    return windows
