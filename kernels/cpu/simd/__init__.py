"""Vector registers as a Numba type, and the mathematics and the copies that are built on them."""
