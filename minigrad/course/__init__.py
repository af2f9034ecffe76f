"""The course: its chapters and its assignments. `import minigrad` does not import it."""
