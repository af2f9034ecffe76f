# docs/index.md:16
import minigrad as mg
from minigrad import data, losses, nn, optim

mg.seed(0)
x, target = data.digits().train
model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
loss, optimizer = losses.CrossEntropy(), optim.Adam(lr=0.01)

y, trace = model.traced_forward(x)
value, dy = loss(y, target)
dx, grads = model.backprop(trace, dy)
optimizer.step(model, grads)

assert loss.forward(model(x), target) < value
