"""What the export tests share."""

from minigrad import nn


class Formula(nn.Taped):
    """A model that is one function of its input."""

    def __init__(self, function):
        self.function = function

    def call(self, x):
        return self.function(x)
