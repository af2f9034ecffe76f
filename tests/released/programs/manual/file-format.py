# docs/file-format.md:6
import numpy as np
import minigrad as mg
from minigrad import nn, optim

model, optimizer = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)), optim.Adam()
y, trace = model.traced_forward(np.ones((3, 4)))
optimizer.step(model, model.backprop(trace, y)[1])

mg.save("run.h5", model, optimizer)
mg.load("run.h5", model, optim.Adam())  # the random stream returns only with an optimizer

# docs/file-format.md:45
mg.save("weights.npz", model)
tuned = nn.Sequential(body=nn.LR(nn.Linear(4, 8), 0.1), act=nn.ReLU(), head=nn.Linear(8, 5))
report = mg.load("weights.npz", tuned, strict=False, rename={"0": "body", "2": None})
assert report.missing == ["head.weight", "head.bias"]
assert report.unused == ["2.weight", "2.bias"]

# docs/file-format.md:74
import h5py

with h5py.File("run.h5") as file:
    assert file.attrs["format"] == b"minigrad" and file.attrs["version"] == 1
    assert file["model/0.weight"][...].shape == (8, 4)
    assert file["optimizer/parameters/0.weight/state"].attrs["step"] == 1
