"""Seeing a model work: tables for the terminal and Jupyter, pictures, films and the report of a run."""

from minigrad.viz.explaining import Explanation, explain
from minigrad.viz.summarizing import Summary, summary

__all__ = ["Explanation", "Summary", "explain", "summary"]
