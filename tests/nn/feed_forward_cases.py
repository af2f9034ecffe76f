"""The contract test's cases for feed-forward layers, containers and wrappers."""

from functools import partial

from minigrad import nn
from tests.nn.case import Case, floats

ROWS, SIGNALS, IMAGES, VOLUMES = floats(3, 5), floats(2, 4, 7), floats(2, 4, 7, 6), floats(2, 4, 5, 3, 6)
SEQUENCES = floats(2, 3, 5)


def wide(rng):
    """Far enough from zero to reach the flat parts of ReLU6 and the hard sigmoid."""
    return 4 * SEQUENCES(rng)


def noisy_block():
    return nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.3), nn.Linear(4, 5))


def tied_block():
    shared = nn.Linear(5, 5)
    return nn.Sequential(shared, nn.Tanh(), shared)


def conv_block():
    return nn.Sequential(
        nn.Conv2d(4, 5, 3, padding=1),
        nn.BatchNorm2d(5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(45, 6),
        nn.GELU(),
    )


ACTIVATIONS = "ELU GELU SELU Cosine Hardsigmoid Hardswish Mish ReLU ReLU6 SiLU Sigmoid Sine Softplus Tanh LeakyReLU"

CASES = [
    *(Case(getattr(nn, name), wide) for name in ACTIVATIONS.split()),
    Case(lambda: nn.GELU("tanh"), wide, "tanh"),
    Case(lambda: nn.Softplus(2, 3), wide, "threshold"),
    Case(nn.Softmax, SEQUENCES),
    Case(lambda: nn.Softmax(1, temperature=0.7), SEQUENCES, "temperature"),
    Case(lambda: nn.LogSoftmax(1), SEQUENCES),
    Case(lambda: nn.Linear(5, 4), SEQUENCES),
    Case(lambda: nn.Linear(5, 4, bias=False), ROWS, "no bias"),
    *(Case(partial(kind, 5), SEQUENCES) for kind in (nn.Bias, nn.Diag, nn.DyT, nn.Swish)),
    Case(nn.ScalarScale, SEQUENCES),
    Case(nn.PReLU, ROWS),
    Case(lambda: nn.PReLU(4), IMAGES, "channels"),
    Case(lambda: nn.GLU(1), SIGNALS),
    Case(lambda: nn.Gated(5, 4), SEQUENCES),
    Case(lambda: nn.Gated(5, 4, nn.Sequential(nn.GELU(), nn.Dropout()), bias=False), ROWS, "noisy gate"),
    Case(lambda: nn.SwiGLU(5, 4), SEQUENCES),
    Case(lambda: nn.Conv1d(4, 3, 2, padding="same", dilation=3), SIGNALS),
    Case(lambda: nn.Conv2d(4, 5, 3, padding=1), IMAGES),
    Case(lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), ((0, 2), 1), (1, 2), groups=2, bias=False), IMAGES, "uneven"),
    Case(lambda: nn.Conv2d(4, 3, (3, 2), padding=(2, 1), padding_mode="reflect"), IMAGES, "reflect"),
    Case(lambda: nn.Conv3d(4, 3, (2, 1, 3), (1, 2, 2), (1, 0, 1)), VOLUMES),
    Case(lambda: nn.ConvTranspose1d(4, 3, 2, output_padding=2, dilation=3), SIGNALS),
    Case(lambda: nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), ((1, 0), 1), (1, 2), groups=2), IMAGES),
    Case(lambda: nn.ConvTranspose3d(4, 3, (2, 1, 3), (1, 2, 1)), VOLUMES),
    Case(lambda: nn.MaxPool1d(3, 2, 1, dilation=2), SIGNALS),
    Case(lambda: nn.MaxPool2d(2), IMAGES),
    Case(lambda: nn.MaxPool2d((3, 2), (2, 1), (1, (0, 1)), ceil_mode=True), IMAGES, "overlapping"),
    Case(lambda: nn.MaxPool3d((2, 1, 3)), VOLUMES),
    Case(lambda: nn.AvgPool1d(3, 2, 1, count_include_pad=False, dilation=2), SIGNALS),
    Case(lambda: nn.AvgPool2d((2, 3), 2, (0, 1), ceil_mode=True), IMAGES),
    Case(lambda: nn.AvgPool3d((2, 1, 3), divisor_override=5), VOLUMES),
    Case(lambda: nn.AdaptiveAvgPool1d(3), SIGNALS),
    Case(lambda: nn.AdaptiveAvgPool2d(1), IMAGES, "global"),
    Case(lambda: nn.AdaptiveAvgPool2d((3, 8)), IMAGES),
    Case(lambda: nn.AdaptiveAvgPool3d((3, None, 1)), VOLUMES),
    Case(lambda: nn.Upsample(scale_factor=(2, 1.5)), IMAGES),
    Case(lambda: nn.Upsample((9, 5), mode="bilinear"), IMAGES, "bilinear"),
    Case(lambda: nn.ConstantPad1d((2, -1), 0.5), SIGNALS),
    Case(lambda: nn.ConstantPad2d((2, -1, 0, 3), 0.5), IMAGES),
    *(
        Case(partial(getattr(nn, f"{kind}Pad1d"), (2, 3)), SIGNALS)
        for kind in ("Zero", "Reflection", "Replication", "Circular")
    ),
    *(
        Case(partial(getattr(nn, f"{kind}Pad2d"), (2, 1, 0, 3)), IMAGES)
        for kind in ("Zero", "Reflection", "Replication", "Circular")
    ),
    Case(nn.Identity, ROWS),
    Case(nn.Flatten, IMAGES),
    Case(lambda: nn.Unflatten(3, (2, -1)), IMAGES),
    Case(lambda: nn.Dropout(0.3), IMAGES),
    Case(lambda: nn.Dropout2d(0.3), IMAGES),
    Case(lambda: nn.BatchNorm1d(5), ROWS),
    Case(lambda: nn.BatchNorm1d(4, momentum=None, affine=False), SIGNALS, "cumulative"),
    Case(lambda: nn.BatchNorm2d(4), IMAGES),
    Case(lambda: nn.BatchNorm3d(4, track_running_stats=False), VOLUMES),
    Case(lambda: nn.InstanceNorm1d(4), SIGNALS),
    Case(lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True), IMAGES),
    Case(lambda: nn.InstanceNorm3d(4, affine=True), VOLUMES),
    Case(lambda: nn.LayerNorm(5), SEQUENCES),
    Case(lambda: nn.LayerNorm((3, 5), bias=False), SEQUENCES, "two axes"),
    Case(lambda: nn.RMSNorm(5), SEQUENCES),
    Case(nn.RMSDiv, SEQUENCES),
    Case(lambda: nn.GroupNorm(2, 4), IMAGES),
    Case(conv_block, IMAGES, "convolutions"),
    Case(noisy_block, ROWS, "noisy"),
    Case(tied_block, ROWS, "tied"),
    Case(lambda: nn.Parallel(noisy_block(), nn.Identity(), nn.Tanh()), ROWS),
    Case(lambda: nn.Parallel(a=nn.Conv2d(4, 3, 1), b=nn.Tanh(), join="concat", dim=1), IMAGES, "concat"),
    Case(lambda: nn.Wrapper(noisy_block()), ROWS),
    Case(lambda: nn.LR(noisy_block(), 0.1), ROWS),
    Case(lambda: nn.Frozen(noisy_block()), ROWS),
    Case(lambda: nn.Frozen(noisy_block(), inference=False), ROWS, "training"),
    Case(lambda: nn.Residual(nn.Tanh()), ROWS),  # ReLU would hide a sum that is made in place
    Case(lambda: nn.Residual(nn.Linear(5, 4), shortcut=nn.Linear(5, 4)), ROWS, "projection"),
    Case(lambda: nn.Recompute(noisy_block()), ROWS),
]
