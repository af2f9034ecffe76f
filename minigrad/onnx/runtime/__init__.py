"""What generated models call for the operators that are more than one NumPy function. It needs no `onnx` package.

Every function takes arrays, Tensors and Parameters alike, on any backend, and is made of steps that the tape can
differentiate. Generated files import these names, so none of them ever goes away.
"""

from minigrad.onnx.runtime.arithmetic import arg_max, arg_min, bit_cast, bit_shift, cum_prod, cum_sum, divide, hardmax, log_sum_exp, lp_normalization, power, power_of_two, reduce_max, reduce_min, saturate
from minigrad.onnx.runtime.common import numbers, place, receive
from minigrad.onnx.runtime.creation import arange, bernoulli, dropout, multinomial, random_normal, random_uniform
from minigrad.onnx.runtime.indexing import compress, from_start, gather, gather_elements, gather_nd, non_zero, one_hot, reverse_sequence, scatter_elements, scatter_nd, tensor_scatter, top_k, unique
from minigrad.onnx.runtime.layers import attention, batch_norm_training, lrn
from minigrad.onnx.runtime.quantization import centre, dequantize, quantize, requantize
from minigrad.onnx.runtime.recurrence import recurrent, run_recurrent
from minigrad.onnx.runtime.resampling import resize
from minigrad.onnx.runtime.shapes import crop, depth_to_space, expand, flatten, pad, reshape, sequence_erase, sequence_insert, space_to_depth, split, split_to_sequence, stack
from minigrad.onnx.runtime.signals import dft, mel_weight_matrix, stft
from minigrad.onnx.runtime.vision import deform_conv, grid_sample, max_roi_pool, non_max_suppression, roi_align
from minigrad.onnx.runtime.windows import col2im, max_pool_indices, max_unpool, pad_spatial, same_padding, transposed_padding

__all__ = ['arange', 'arg_max', 'arg_min', 'attention', 'batch_norm_training', 'bernoulli', 'bit_cast', 'bit_shift', 'centre', 'col2im', 'compress', 'crop', 'cum_prod', 'cum_sum', 'deform_conv', 'depth_to_space', 'dequantize', 'dft', 'divide', 'dropout', 'expand', 'flatten', 'from_start', 'gather', 'gather_elements', 'gather_nd', 'grid_sample', 'hardmax', 'log_sum_exp', 'lp_normalization', 'lrn', 'max_pool_indices', 'max_roi_pool', 'max_unpool', 'mel_weight_matrix', 'multinomial', 'non_max_suppression', 'non_zero', 'numbers', 'one_hot', 'pad', 'pad_spatial', 'place', 'power', 'power_of_two', 'quantize', 'random_normal', 'random_uniform', 'receive', 'recurrent', 'reduce_max', 'reduce_min', 'requantize', 'reshape', 'resize', 'reverse_sequence', 'roi_align', 'run_recurrent', 'same_padding', 'saturate', 'scatter_elements', 'scatter_nd', 'sequence_erase', 'sequence_insert', 'space_to_depth', 'split', 'split_to_sequence', 'stack', 'stft', 'tensor_scatter', 'top_k', 'transposed_padding', 'unique']
