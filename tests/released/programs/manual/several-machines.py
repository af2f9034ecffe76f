# docs/several-machines.md:12
import minigrad as mg
from minigrad import data, losses, metrics, nn, optim, train

mg.seed(0)
digits = data.digits()
model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
learner = mg.Learner(model, losses.CrossEntropy(), optim.Adam(lr=0.01), [metrics.Accuracy()], directory="run")
learner.fit(data.Loader(digits.train, batch_size=64, shuffle=True), epochs=2)
scores = learner.evaluate(data.Loader(digits.test, batch_size=64))
if train.rank() == 0:
    print(scores, "on", train.ranks(), "ranks")
