# docs/data.md:6
import numpy as np
from minigrad import data

digits = data.digits()
loader = data.Loader(digits.train, batch_size=64, shuffle=True, augment=data.RandomShift(1))
x, y = next(iter(loader))
assert (x.shape, y.shape, len(loader)) == ((64, 1, 8, 8), (64,), 23)

# docs/data.md:45
whole = list(loader.batches(epoch=5))
halves = [next(loader.batches(epoch=5, start=20, rank=rank, ranks=2))[0] for rank in (0, 1)]
assert np.array_equal(np.concatenate(halves), whole[20][0])

# docs/data.md:64
import h5py

with h5py.File("big.h5", "w") as file:
    file["x"], file["y"] = digits.train

stored = data.read_hdf5("big.h5")
train, valid = data.split((stored["x"], stored["y"]), fraction=0.1, seed=0)
scaled = data.Loader(train, 128, shuffle=True, transform=lambda batch: (batch[0] * 2 - 1, batch[1]))
assert sum(len(y) for x, y in scaled) == 1293

# docs/data.md:138
from pathlib import Path

Path("sales.csv").write_bytes(
    "Café;Sold;Price\r\nNoir;31.01.2024;1.234,50 €\r\nVert;01.02.2024;n/a\r\n".encode("utf-16")
)
table = data.read_table("sales.csv")
assert table["Price"][0] == 1234.5 and np.isnan(table["Price"][1])
assert table["Sold"][1] == np.datetime64("2024-02-01")
