"""What an optimizer works out when it first sees a model: the paths, the groups, and a place for each state."""
