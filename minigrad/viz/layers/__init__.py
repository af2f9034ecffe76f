"""Tables with a line for each layer: `mg.summary` and `mg.explain`."""
