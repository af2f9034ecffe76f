# docs/training.md:6
import minigrad as mg
from minigrad import data, losses, metrics, nn, optim, train

mg.seed(0)
digits = data.digits()
batches = data.Loader(digits.train, batch_size=64, shuffle=True)
held_out = data.Loader(digits.test, batch_size=360)

model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
learner = mg.Learner(model, losses.CrossEntropy(), optim.Adam(lr=0.01), [metrics.Accuracy()], directory="run")
summary = learner.fit(batches, valid=held_out, epochs=3)

learner.restore("best")
print(learner.evaluate(held_out), summary.best["valid_accuracy"].epoch)

# docs/training.md:54
keep = train.Checkpoints(last=2, best="valid_accuracy", every_seconds=600)
summary = learner.fit(batches, held_out, epochs=5, resume=True, checkpoints=keep)
assert len(summary.history) == 5

# docs/training.md:80
stopping = train.EarlyStopping(patience=2, metric="valid_loss", warmup=0)
interrupter = train.Interrupter()  # any thread may call interrupter.stop()
learner.fit(batches, held_out, epochs=8, resume=True, early_stopping=stopping, interrupter=interrupter)

# docs/training.md:109
def autoencode(model, x):
    y, trace = model.traced_forward(x)
    value, dy = losses.MSE()(y, x)
    return mg.TrainOutput(model.backprop_params(trace, dy), value, y, x, extras={"worst": abs(y - x).max()})


coder = nn.Sequential(nn.Linear(64, 8), nn.Tanh(), nn.Linear(8, 64))
images = data.Loader(digits.train[0].reshape(-1, 64), batch_size=64)
mg.Learner(coder, optimizer=optim.Adam(), metrics=[metrics.MAE()], train_step=autoencode).fit(images)

# docs/training.md:133
class Film(train.Callback):
    def on_start(self, progress):
        self.frames = []

    def on_step(self, progress):
        if progress.step % 10 == 0:
            self.frames.append((float(progress.loss), progress.model.state_dict()))


learner.fit(batches, held_out, overwrite=True, callbacks=[Film(), train.Snapshots(every=10)])

# docs/training.md:163
run = train.read_run("run")
print(run.status, run.epochs[-1]["valid_accuracy"], run.steps[0], run.best_checkpoint)
