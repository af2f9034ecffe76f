# docs/gpu.md:19
import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim

with mg.use_backend("auto"):
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    learner = mg.Learner(model, losses.CrossEntropy(), optim.Adam())
    x, labels = np.ones((2, 4), np.float32), np.array([0, 2])
    loss = float(learner.step(x, labels))  # a host batch is moved to the model
    scores = mg.to_numpy(model(x))

model.to("cpu")  # the optimizer's state follows at its next step

# docs/gpu.md:88
def dropout(x, p, key):
    if not suits(x):
        return NotImplemented  # the reference op runs instead
    y = new(*x.shape)
    SOURCE.launch("drop", each(x.size), x, y, x.size, dropout_settings(p, key))
    return y
