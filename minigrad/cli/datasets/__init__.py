"""From the user's files to arrays that a network can train on."""
