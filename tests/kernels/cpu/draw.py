"""Random sizes, windows and arrays, in every layout that a kernel may be handed."""

import numpy as np

from minigrad.ops.windows import output_size


class Draw:
    """Random sizes and arrays. `large` ones span several tiles, panels and tasks; `spoiled` ones hold NaN and inf."""

    def __init__(self, seed, large=False, spoiled=False, empty=False):
        self.rng, self.large, self.spoiled, self.empty = np.random.default_rng(seed), large, spoiled, empty

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def size(self, small, large):
        if self.large:
            return self.pick(self.between(small, large), self.between(large // 2, large), 1 << large.bit_length() - 1)
        return self.pick(1, self.between(1, small), self.between(1, small))

    def batch(self, small, large):
        return 0 if self.empty else self.size(small, large)

    def array(self, *shape, scale=1.0):
        return self.laid_out((scale * self.rng.standard_normal(shape)).astype(np.float32))

    def data(self, *shape, scale=1.0):
        x = np.asarray(scale * self.rng.standard_normal(shape), np.float32)
        if self.spoiled and x.size:
            x.flat[self.rng.integers(x.size, size=2)] = self.pick(np.nan, np.inf, -np.inf)
        return self.laid_out(x)

    def maybe(self, *shape):
        return self.pick(None, self.array(*shape), self.array(*shape))

    def laid_out(self, x):
        """The same values: in C order, channels-last, transposed, stepped or reversed."""
        kind = self.pick("c", "c", "last", "last", "transposed", "stepped", "reversed") if x.ndim else "c"
        if kind == "last" and x.ndim > 2:
            return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
        if kind == "transposed":
            return x.T.copy().T
        axis = self.between(0, max(x.ndim - 1, 0))
        if kind == "stepped":
            return np.repeat(x, 2, axis)[(slice(None),) * axis + (slice(None, None, 2),)]
        return np.flip(np.flip(x, axis).copy(), axis) if kind == "reversed" else x

    def shape(self):
        return self.batch(5, 40), *(self.size(5, 9) for _ in range(self.between(0, 1) + self.large)), self.size(40, 70)

    def image_shape(self, rank):
        return self.batch(3, 9), self.size(20, 70), *(self.size(7, (200, 200, 18, 8)[rank]) + 1 for _ in range(rank))

    def window(self, spatial):
        """kernel, stride, padding, dilation: unequal on each axis, and such that a window fits."""
        if self.pick(True, False, False, False):  # windows that tile the input
            kernel = tuple(self.pick(*(width for width in (1, 2, 3) if size % width == 0)) for size in spatial)
            return kernel, kernel, ((0, 0),) * len(spatial), (1,) * len(spatial)
        while True:
            kernel, stride, dilation = (tuple(self.between(1, most) for _ in spatial) for most in (4, 3, 2))
            padding = tuple((self.between(0, 2), self.between(0, 2)) for _ in spatial)
            if self.pick(True, False):
                stride = dilation = (1,) * len(spatial)
            window = kernel, stride, self.pick(padding, padding, ((0, 0),) * len(spatial)), dilation
            if min(output_size(spatial, *window)) >= 1:
                return window
