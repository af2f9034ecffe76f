"""Optimizer steps, all the parameters of a model to a kernel."""
