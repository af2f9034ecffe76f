"""Marking the assignments. `processes` starts a `worker` for each exercise, which runs that exercise's check."""
