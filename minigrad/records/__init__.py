"""Versioned trees of arrays and scalars, to and from HDF5. Nothing here knows what a model is.

`mg.save`, `mg.load` and the methods of optimizers and schedules are the public way in.
"""

__all__: list[str] = []
