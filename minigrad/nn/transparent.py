"""The layers whose `backprop` adds nothing to the backwards of their ops. See `autodiff.tape.TRANSPARENT`."""

from minigrad.autodiff.tape import TRANSPARENT
from minigrad.nn import activations, conv, dropout, norm, parallel, pool, reshape, softmax
from minigrad.nn.linear import Linear
from minigrad.nn.sequential import Sequential
from minigrad.nn.wrappers import LR

TRANSPARENT.update(
    (Sequential, LR, parallel.Residual, Linear, conv.Conv1d, conv.Conv2d, conv.Conv3d),
    (conv.ConvTranspose1d, conv.ConvTranspose2d, conv.ConvTranspose3d, dropout.Dropout),
    (activations.ReLU, activations.LeakyReLU, activations.ELU, activations.GELU, activations.SiLU),
    (activations.Sigmoid, activations.Tanh, activations.Softplus, softmax.Softmax, softmax.LogSoftmax),
    (pool.MaxPool1d, pool.MaxPool2d, pool.MaxPool3d, pool.AvgPool1d, pool.AvgPool2d, pool.AvgPool3d),
    (reshape.Flatten, reshape.Unflatten, reshape.Reshape, norm.LayerNorm, norm.GroupNorm),
)
