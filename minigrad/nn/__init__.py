"""Layers, containers and wrappers: one family a file."""

from typing import TYPE_CHECKING

from minigrad.core.guards import no_such_name
from minigrad.core.module import Module
from minigrad.nn import transparent as _transparent  # noqa: F401
from minigrad.nn.activations import (
    ELU,
    GELU,
    SELU,
    Cosine,
    Hardsigmoid,
    Hardswish,
    LeakyReLU,
    Mish,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Sine,
    Softplus,
    Tanh,
)
from minigrad.nn.attention import MultiheadAttention
from minigrad.nn.batch_norm import BatchNorm1d, BatchNorm2d, BatchNorm3d, InstanceNorm1d, InstanceNorm2d, InstanceNorm3d
from minigrad.nn.cache import KVCache
from minigrad.nn.conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from minigrad.nn.dropout import Dropout, Dropout2d
from minigrad.nn.editing import freeze, unfreeze, wrap
from minigrad.nn.elementwise import Bias, Diag, DyT, PReLU, ScalarScale, Swish
from minigrad.nn.embedding import Embedding
from minigrad.nn.gated import GLU, Gated, SwiGLU
from minigrad.nn.hook import Hook
from minigrad.nn.last_step import LastStep
from minigrad.nn.linear import Linear
from minigrad.nn.lora import LoRA
from minigrad.nn.masks import Mask
from minigrad.nn.norm import GroupNorm, LayerNorm, RMSDiv, RMSNorm
from minigrad.nn.padding import (
    CircularPad1d,
    CircularPad2d,
    ConstantPad1d,
    ConstantPad2d,
    ReflectionPad1d,
    ReflectionPad2d,
    ReplicationPad1d,
    ReplicationPad2d,
    ZeroPad1d,
    ZeroPad2d,
)
from minigrad.nn.parallel import Parallel, Residual
from minigrad.nn.pool import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
)
from minigrad.nn.positions import LearnedPositions, RotaryPositions, SinusoidalPositions
from minigrad.nn.recompute import Recompute
from minigrad.nn.recurrent import GRU, LSTM, RNN
from minigrad.nn.reparametrized import SpectralNorm, WeightNorm
from minigrad.nn.reshape import Flatten, Identity, Unflatten
from minigrad.nn.sequential import Sequential
from minigrad.nn.softmax import LogSoftmax, Softmax
from minigrad.nn.taped import Taped
from minigrad.nn.transformer import TransformerDecoderLayer, TransformerEncoderLayer
from minigrad.nn.upsample import Upsample
from minigrad.nn.wrappers import LR, Frozen, Wrapper

__all__ = [
    "ELU",
    "GELU",
    "GLU",
    "GRU",
    "LR",
    "LSTM",
    "RNN",
    "SELU",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Bias",
    "CircularPad1d",
    "CircularPad2d",
    "ConstantPad1d",
    "ConstantPad2d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Cosine",
    "Diag",
    "Dropout",
    "Dropout2d",
    "DyT",
    "Embedding",
    "Flatten",
    "Frozen",
    "Gated",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Hook",
    "Identity",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "KVCache",
    "LastStep",
    "LayerNorm",
    "LeakyReLU",
    "LearnedPositions",
    "Linear",
    "LoRA",
    "LogSoftmax",
    "Mask",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "Mish",
    "Module",
    "MultiheadAttention",
    "PReLU",
    "Parallel",
    "RMSDiv",
    "RMSNorm",
    "ReLU",
    "ReLU6",
    "Recompute",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "Residual",
    "RotaryPositions",
    "ScalarScale",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Sine",
    "SinusoidalPositions",
    "Softmax",
    "Softplus",
    "SpectralNorm",
    "SwiGLU",
    "Swish",
    "Tanh",
    "Taped",
    "TransformerDecoderLayer",
    "TransformerEncoderLayer",
    "Unflatten",
    "Upsample",
    "WeightNorm",
    "Wrapper",
    "ZeroPad1d",
    "ZeroPad2d",
    "freeze",
    "unfreeze",
    "wrap",
]

if not TYPE_CHECKING:  # a type checker should still notice a misspelt name

    def __getattr__(name: str) -> None:
        no_such_name(__name__, name)
