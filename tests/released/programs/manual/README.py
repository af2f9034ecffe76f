# README.md:14
import minigrad as mg
from minigrad import data, losses, nn, optim

x, target = data.digits().train
model = nn.Sequential(nn.Flatten(), nn.LR(nn.Linear(64, 32), 0.5), nn.ReLU(), nn.Linear(32, 10))
loss, optimizer = losses.CrossEntropy(), optim.Adam(lr=0.02)

for step in range(100):
    y, trace = model.traced_forward(x)  # the trace holds what backprop will need
    value, dy = loss(y, target)
    dx, grads = model.backprop(trace, dy)  # {"1": {"weight": ..., "bias": ...}, "3": {...}}
    optimizer.step(model, grads)

print(mg.explain(model, x, target, loss))  # one step, layer by layer, with its equations
