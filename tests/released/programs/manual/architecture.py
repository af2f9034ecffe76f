# docs/architecture.md:46
import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim

model = nn.Sequential(nn.LR(nn.Linear(8, 16), 0.1), nn.ReLU(), nn.Linear(16, 3))
learner = mg.Learner(model, losses.CrossEntropy(), optim.Adam())
learner.step(np.ones((4, 8), np.float32), np.array([0, 1, 2, 0]))
