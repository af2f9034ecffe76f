"""The checks of assignments 4 and 5, on convolution and attention."""

from typing import Any

import numpy as np

from minigrad.course.grading.compare import case, kind, members, normal, parameters, require, same_function, same_layer

MOST_PARAMETERS = 2000
LEAST_ACCURACY = 0.95


def check_windows(student: Any, key: Any) -> None:
    forward = "Window (r, c) starts at pixel (r · stride, c · stride)."
    backward = "Which windows does one pixel lie in? It may be several, or none."
    for shape, size, stride in [((2, 3, 4, 6), 2, 2), ((2, 3, 6, 7), 3, 1), ((1, 2, 8, 11), 3, 2)]:
        x = normal(*shape)
        same_function(student, key, "windows", (x, size, stride), ("the result",), forward)
        dy = normal(*key.windows(x, size, stride).shape)
        same_function(student, key, "windows_backward", (dy, shape, stride), ("dx",), backward)


def check_conv(student: Any, key: Any) -> None:
    forward = "Each output sums over all input channels of its window, and the filter is not flipped."
    backward = "Every window of every image uses the same weight and bias."
    with case("Conv2d(3, 4, size=2)"):
        same_layer(student, key, lambda m: m.Conv2d(3, 4, 2), normal(5, 3, 7, 8), forward, backward)
    with case("Conv2d(2, 2, size=3, stride=2)"):
        same_layer(student, key, lambda m: m.Conv2d(2, 2, 3, 2), normal(2, 2, 8, 8), forward, backward)


def check_max_pool(student: Any, key: Any) -> None:
    forward, backward = "Each channel has its own maxima.", "Which pixel of a window moves the output?"
    same_layer(student, key, lambda m: m.MaxPool2d(2), normal(2, 3, 4, 6), forward, backward)
    with case("MaxPool2d(3)"):
        same_layer(student, key, lambda m: m.MaxPool2d(3), normal(2, 3, 7, 11), forward, backward)
    with case("windows whose largest value occurs more than once"):
        ties = "Of equal pixels, only the first in reading order gets the gradient."
        same_layer(student, key, lambda m: m.MaxPool2d(2), np.sign(normal(2, 3, 4, 6)), forward, ties)


def check_small_cnn(student: Any, key: Any) -> None:
    with case("Flatten()"):
        order = "Keep the numbers in their order."
        same_layer(student, key, lambda m: m.Flatten(), normal(2, 3, 4, 5), order, order)
    model = student.small_cnn()
    require(isinstance(model, student.Module), f"`small_cnn` should return a module, but returns {kind(model)}.")
    require(any(isinstance(member, student.Conv2d) for member in members(model).values()), "It has no Conv2d.")
    count = sum(parameter.data.size for parameter in set(parameters(model).values()))
    require(count <= MOST_PARAMETERS, f"Its parameters hold {count:,} numbers, and may hold {MOST_PARAMETERS:,}.")

    x = normal(5, 1, 8, 8).astype(np.float32)
    for name, layer in vars(model).items() if isinstance(model, student.Sequential) else [("model", model)]:
        with case(f"your network, whose layer {name}, a {type(layer).__name__}, gets the shape {x.shape}"):
            x = layer.forward(x)
    require(x.shape == (5, 10), f"Five images give logits of the shape {x.shape}, not (5, 10).")

    key.rng.bit_generator.state = student.rng.bit_generator.state  # the batches that `python cnn.py` would draw
    accuracy = key.train_on_digits(model, shape=(1, 8, 8))
    require(accuracy >= LEAST_ACCURACY, f"Its test accuracy is {accuracy:.1%}, and should be {LEAST_ACCURACY:.0%}.")


def check_softmax(student: Any, key: Any) -> None:
    forward = "Each row along the last axis should add up to 1."
    backward = "Each x of a row moves every y of that row, not only its own."
    for x in (normal(4, 4), normal(2, 3, 5)):
        same_function(student, key, "softmax", (x,), ("y",), forward)
        same_function(student, key, "softmax_backward", (normal(*x.shape, seed=1), key.softmax(x)), ("dx",), backward)
    with case("values in the thousands, and -inf"):
        x = np.array([[3000.0, 3001.0, -np.inf], [-3000.0, -3002.0, -3001.0]])
        same_function(student, key, "softmax", (x,), ("y",), forward)


def check_attend(student: Any, key: Any) -> None:
    for shape in [(5, 3), (4, 4), (2, 3, 5, 4)]:
        q, k, v, dy = (normal(*shape, seed=seed) for seed in range(4))
        forward = "Are the scores scaled? Does step t see the steps up to t, and no others, before the softmax?"
        same_function(student, key, "attend", (q, k, v), ("y", "weights"), forward)
        backward = "Take the forward lines in reverse. Rows of the scores belong to q, and columns to k."
        arguments = (dy, q, k, v, key.attend(q, k, v)[1])
        same_function(student, key, "attend_backward", arguments, ("dq", "dk", "dv"), backward)


def check_self_attention(student: Any, key: Any) -> None:
    forward = "Are q, k and v split into heads, and the heads joined before `output`?"
    backward = "`x` is used three times, and each of the four layers needs its own trace."
    with case("SelfAttention(channels=6, heads=2)"):
        same_layer(student, key, lambda m: m.SelfAttention(6, 2), normal(4, 5, 6), forward, backward)


def check_layer_norm(student: Any, key: Any) -> None:
    forward = "Is it the last axis, with `self.eps` under the root, and a variance that divides by C, not C − 1?"
    backward = "The mean and the variance depend on x too. `weight` and `bias` serve every row."
    for x in (normal(5, 4), normal(2, 3, 4)):
        same_layer(student, key, lambda m: m.LayerNorm(4, eps=0.1), x, forward, backward)


def check_embedding(student: Any, key: Any) -> None:
    forward = "Is each step's position added?"
    backward = "A row that is read several times gets a share from each reading. `a[ids] += b` adds only one of them."
    with case("Embedding(vocabulary=7, longest=4, channels=3)"):
        same_layer(
            student, key, lambda m: m.Embedding(7, 4, 3), np.array([[1, 5, 1, 0], [5, 2, 3, 1]]), forward, backward
        )
    with case("sequences that are shorter than `longest`"):
        same_layer(
            student, key, lambda m: m.Embedding(7, 6, 3), np.array([[1, 5, 1, 0], [5, 2, 3, 1]]), forward, backward
        )


def check_block(student: Any, key: Any) -> None:
    forward = "Each half adds to the sequence as it was before its norm, and the second half starts from the first's."
    block = student.Block(4, 2)
    y = block.call(student.Tensor(normal(2, 3, 4), []))
    require(isinstance(y, student.Tensor), f"`call` should return a Tensor, but returns {kind(y)}.")
    backward = "Only what is done to Tensors is on the tape: `.data` and `.forward` go past it."
    same_layer(student, key, lambda m: m.Block(4, 2), normal(2, 3, 4), forward, backward)
