"""Which functions of which file each exercise has the student write."""

from typing import NamedTuple


class Exercise(NamedTuple):
    number: str  # "2.3" is the third exercise of the second assignment
    name: str  # also that of its check in `grading/`
    file: str
    functions: tuple[str, ...]

    @property
    def assignment(self) -> str:
        return self.number.partition(".")[0]

    @property
    def task(self) -> str:
        """The page that sets it."""
        return TASKS[int(self.assignment) - 1]


def _layer(name: str) -> tuple[str, ...]:
    return f"{name}.traced_forward", f"{name}.backprop"


TASKS = ("1-layers.md", "2-training.md", "3-tape.md", "4-cnn.md", "5-attention.md")

EXERCISES = (
    Exercise("1.1", "relu", "engine.py", _layer("ReLU")),
    Exercise("1.2", "linear", "engine.py", _layer("Linear")),
    Exercise("1.3", "sequential", "engine.py", _layer("Sequential")),
    Exercise("1.4", "cross_entropy", "engine.py", ("cross_entropy",)),
    Exercise("2.1", "update", "engine.py", ("Module.update",)),
    Exercise("2.2", "lr", "engine.py", ("Applyer.scaled", *_layer("LR"), "LR.update")),
    Exercise("2.3", "adam", "engine.py", ("Adam.move",)),
    Exercise("2.4", "train_step", "engine.py", ("train_step",)),
    Exercise("3.1", "sum_to", "engine.py", ("sum_to",)),
    Exercise("3.2", "record", "engine.py", ("Tensor.__mul__", "Tensor.through")),
    Exercise("3.3", "play_back", "engine.py", ("play_back",)),
    Exercise("3.4", "taped", "engine.py", _layer("Taped")),
    Exercise("4.1", "windows", "cnn.py", ("windows", "windows_backward")),
    Exercise("4.2", "conv", "cnn.py", _layer("Conv2d")),
    Exercise("4.3", "max_pool", "cnn.py", _layer("MaxPool2d")),
    Exercise("4.4", "small_cnn", "cnn.py", (*_layer("Flatten"), "small_cnn")),
    Exercise("5.1", "softmax", "attention.py", ("softmax", "softmax_backward")),
    Exercise("5.2", "attend", "attention.py", ("attend", "attend_backward")),
    Exercise("5.3", "self_attention", "attention.py", _layer("SelfAttention")),
    Exercise("5.4", "layer_norm", "attention.py", _layer("LayerNorm")),
    Exercise("5.5", "embedding", "attention.py", _layer("Embedding")),
    Exercise("5.6", "block", "attention.py", ("Block.call",)),
)
