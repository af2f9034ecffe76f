"""Versioned trees of arrays and scalars, to and from HDF5."""
