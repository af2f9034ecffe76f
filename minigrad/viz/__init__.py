"""Seeing a model work: tables for the terminal and Jupyter, pictures, films and the report of a run.

`summary` and `explain` need nothing more. The rest needs matplotlib, the `viz` extra, and imports it at first use.
"""

from minigrad.viz.charts import curves, gradients, rate_search, schedules
from minigrad.viz.classes import confusion
from minigrad.viz.explaining import Explanation, explain
from minigrad.viz.expressions import graph
from minigrad.viz.filming import Film
from minigrad.viz.reporting import report
from minigrad.viz.summarizing import Summary, summary
from minigrad.viz.weights import parameters

__all__ = [
    "Explanation",
    "Film",
    "Summary",
    "confusion",
    "curves",
    "explain",
    "gradients",
    "graph",
    "parameters",
    "rate_search",
    "report",
    "schedules",
    "summary",
]
