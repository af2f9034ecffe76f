"""What a run writes and shows: its directory, checkpoints, log and display."""
