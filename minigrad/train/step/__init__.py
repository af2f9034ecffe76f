"""One update of the weights: the step functions, accumulation, and the checks for divergence."""
