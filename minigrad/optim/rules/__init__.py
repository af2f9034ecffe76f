"""The update rules, each beside its equations. A rule knows one parameter, and nothing of models."""
