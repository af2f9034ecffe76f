# docs/pictures.md:22
import numpy as np
import minigrad as mg
from minigrad import data, losses, metrics, nn, optim, schedule, train, viz

mg.seed(0)
digits = data.digits()
x, target = (part[:64] for part in digits.train)
model = nn.Sequential(nn.Flatten(), nn.LR(nn.Linear(64, 32), 0.5), nn.ReLU(), nn.Linear(32, 10))
print(mg.summary(model, x))

# docs/pictures.md:59
step = mg.explain(model, x, target, losses.CrossEntropy())
print(step)
assert not step.flags

# docs/pictures.md:97
print(mg.timeit(lambda: model(x), seconds=0.1))
print(mg.profile(model, x))

# docs/pictures.md:119
viz.parameters(model, input_shape=(8, 8)).savefig("weights.png")
viz.parameters(step.grads, "*.weight").savefig("gradients.png")

# docs/pictures.md:142
batches, held_out = data.Loader(digits.train, batch_size=64, shuffle=True), data.Loader(digits.test, batch_size=360)
rate = schedule.warmup(schedule.Cosine(0.02, num_iters=60), 10)
learner = mg.Learner(model, losses.CrossEntropy(), optim.Adam(lr=rate), [metrics.Accuracy()], directory="run")

film = viz.Film("training.gif", input_shape=(8, 8), frames=12)
history = learner.fit(batches, held_out, epochs=3, callbacks=[film, train.Snapshots()])

# docs/pictures.md:166
viz.curves("run").savefig("curves.png")
viz.gradients("run").savefig("layers.png")
viz.schedules({"warm": rate, "steps": schedule.Step(0.02, 20, 0.5)}).savefig("rates.png")

counts = metrics.ConfusionMatrix()
counts.update(model(digits.test[0]), digits.test[1])
viz.confusion(counts, classes="0123456789").savefig("confusion.png")

# docs/pictures.md:186
x, w, b = (mg.Tensor(value, requires_grad=True) for value in (2.0, -0.5, 1.5))
y = np.tanh(w * x + b)
loss = (y - 1) ** 2
viz.graph(loss, x=x, w=w, b=b, y=y, loss=loss).savefig("graph.png")

# docs/pictures.md:202
viz.report("run")  # run/report.html, as from `minigrad report run`
