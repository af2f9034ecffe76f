"""L-BFGS, which moves all parameters as one vector and so has no rule for each."""
