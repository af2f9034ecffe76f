"""The assignments: their tasks, their solutions, and the student's files, which are the solutions with gaps."""
