# docs/optimizers.md:7
import numpy as np
import minigrad as mg
from minigrad import losses, nn, optim, schedule

mg.seed(0)
x = np.random.default_rng(0).standard_normal((32, 4))
target = x[:, :1] * x[:, 1:2]
model = nn.Sequential(body=nn.Linear(4, 16), act=nn.Tanh(), head=nn.Linear(16, 1))


def loss_and_grads():
    y, trace = model.traced_forward(x)
    value, dy = losses.MSE()(y, target)
    return value, model.backprop(trace, dy)[1]


optimizer = optim.AdamW(schedule.Cosine(1e-2, num_iters=100), clip_global_norm=1.0, decay_bias_and_norm=False)
for _ in range(100):
    optimizer.step(model, loss_and_grads()[1])

# docs/optimizers.md:97
optimizer = optim.AdamW(
    1e-3,
    groups=[
        optim.Group("head", lr=schedule.Cosine(1e-2, num_iters=100)),
        optim.Group("*.bias", weight_decay=0.0),
        optim.Group(lambda path, parameter: parameter.shape == (16, 4), rule=optim.MuonRule()),
    ],
)
optimizer.step(model, loss_and_grads()[1])

# docs/optimizers.md:118
before = optim.LBFGS(line_search_fn="strong_wolfe").step(model, loss_and_grads)
assert loss_and_grads()[0] < before

# docs/optimizers.md:132
average = optim.MovingAverage(model, decay=0.99)
optimizer = optim.Adam(1e-3, average=average)  # or call average.update() yourself
optimizer.step(model, loss_and_grads()[1])
with average.applied():
    mg.save("averaged.h5", model)

# docs/optimizers.md:169
class Lion(optim.Rule):
    def init(self, weight):
        return {"mean": mg.xp(weight).zeros_like(weight)}

    def step(self, weight, grad, state, lr):
        weight -= lr * mg.xp(grad).sign(0.9 * state["mean"] + 0.1 * grad)
        state["mean"] += 0.01 * (grad - state["mean"])


optimizer = optim.Optimizer(Lion(), lr=1e-4)
optimizer.step(model, loss_and_grads()[1])
mg.save("lion.h5", model, optimizer)
mg.load("lion.h5", model, optim.Optimizer(Lion(), lr=1e-4))
