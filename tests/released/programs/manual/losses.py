# docs/losses.md:5
import numpy as np
import minigrad as mg
from minigrad import losses

scores = np.float32([[2.0, 0.5, -1.0], [0.0, 1.0, 3.0]])
labels = np.array([0, 2])

loss = losses.CrossEntropy()
value, dy = loss(scores, labels)  # a scalar, and an array with the shape of scores
assert value == loss.forward(scores, labels)  # the value alone

# docs/losses.md:58
tokens = np.array([[4, 1, -100], [2, -100, -100]])  # -100 marks padding
scores = np.zeros((2, 3, 5), np.float32)
assert losses.CrossEntropy().denominator(scores, tokens) == 3

each, _ = losses.CrossEntropy(reduction="none")(scores, tokens)
assert each.shape == (2, 3) and each[1, 1] == 0

# docs/losses.md:71
x, target = np.float32([[1, 2], [3, 4]]), np.float32([[1], [0]])


def penalised(weight):
    return losses.BCEWithLogits().forward(x @ weight, target) + 0.01 * np.sum(weight**2)


dweight = mg.grad(penalised)(np.zeros((2, 1), np.float32))

# docs/losses.md:91
class Quantile(losses.Loss):
    """Least where the fraction q of the targets lies below y."""

    def __init__(self, q, reduction="mean"):
        super().__init__(reduction)
        self.q = q

    def unreduced(self, y, target):
        error = y - mg.asarray(target, y.dtype)
        slope = (error > 0).astype(y.dtype) - self.q
        return slope * error, slope


value, dy = Quantile(0.75)(np.float32([0, 4]), [2, 2])
assert value == 1 and dy.tolist() == [-0.375, 0.125]
