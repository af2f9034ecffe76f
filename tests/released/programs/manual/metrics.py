# docs/metrics.md:6
import numpy as np
from minigrad import metrics

accuracy = metrics.Accuracy()
accuracy.update(np.array([[2.0, 1.0], [0.0, 3.0]]), np.array([0, 0]))
accuracy.update(np.array([[0.0, 1.0]]), np.array([1]))
assert accuracy.compute() == 2 / 3
accuracy.reset()

# docs/metrics.md:59
class WorstError:
    name, higher_is_better = "worst_error", False

    def reset(self):
        self.worst = 0.0

    def update(self, output, target):
        self.worst = max(self.worst, float(abs(output - target).max()))

    def compute(self):
        return self.worst
