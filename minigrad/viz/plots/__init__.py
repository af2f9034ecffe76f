"""Figures and films, drawn with matplotlib."""
