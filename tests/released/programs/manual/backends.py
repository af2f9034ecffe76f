# docs/backends.md:26
import numpy as np

import minigrad as mg
from minigrad import nn

model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
x = np.random.default_rng(0).standard_normal((5, 4))

with mg.use_backend("numpy"):
    reference = model(x)
with mg.use_backend("cpu"):
    assert np.allclose(model(x), reference, atol=1e-6)

# docs/backends.md:43
model.to("auto")
y = mg.to_numpy(model(x))  # a layer with parameters moves its input; the output stays on the device
