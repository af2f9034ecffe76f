# docs/from-pytorch.md:10
import numpy as np
import torch

import minigrad as mg
from minigrad import losses, nn, optim

x, target = np.random.default_rng(0).standard_normal((8, 4), np.float32), np.arange(8) % 3

theirs = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3))
model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))
model.load_state_dict({path: tensor.numpy() for path, tensor in theirs.state_dict().items()})

# docs/from-pytorch.md:26
optimizer = torch.optim.SGD(theirs.parameters(), lr=0.1, momentum=0.9)

optimizer.zero_grad()
torch.nn.CrossEntropyLoss()(theirs(torch.tensor(x)), torch.tensor(target)).backward()
optimizer.step()

# docs/from-pytorch.md:36
optimizer = optim.SGD(lr=0.1, momentum=0.9)

y, trace = model.traced_forward(x)
value, dy = losses.CrossEntropy()(y, target)
dx, grads = model.backprop(trace, dy)
optimizer.step(model, grads)

for path, array in model.state_dict().items():
    assert np.allclose(array, theirs.state_dict()[path].numpy(), atol=1e-6)

# docs/from-pytorch.md:55
from minigrad.autodiff import functional as F


class Net(nn.Taped):
    def __init__(self):
        self.blocks = [nn.Linear(4, 4) for _ in range(2)]
        self.gain = mg.Parameter(np.ones(4, np.float32))
        self.head = nn.Linear(8, 3)

    def call(self, x):
        h = x
        for block in self.blocks:
            h = h + F.gelu(block(h))
        return self.head(np.concatenate([x, h * self.gain], axis=-1))


mg.Learner(Net(), losses.CrossEntropy(), optim.AdamW()).step(x, target)
