"""Fast replacements for the reference ops of `minigrad.ops`. Installed as `minigrad.kernels`; all of it is private."""
