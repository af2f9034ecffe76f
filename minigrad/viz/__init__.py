"""Seeing a model work: tables for the terminal and Jupyter, pictures, films and the report of a run.

`summary` and `explain` need nothing more. The rest needs matplotlib, the `viz` extra, and imports it at first use.
"""

from minigrad.viz.layers.explain import Explanation, explain
from minigrad.viz.layers.summary import Summary, summary
from minigrad.viz.plots.boundary import decision_boundary
from minigrad.viz.plots.charts import curves, gradients, rate_search, schedules
from minigrad.viz.plots.confusion import confusion
from minigrad.viz.plots.film import Film
from minigrad.viz.plots.graph import graph
from minigrad.viz.plots.histograms import histograms
from minigrad.viz.plots.weights import parameters
from minigrad.viz.reports.page import report

__all__ = [
    "Explanation",
    "Film",
    "Summary",
    "confusion",
    "curves",
    "decision_boundary",
    "explain",
    "gradients",
    "graph",
    "histograms",
    "parameters",
    "rate_search",
    "report",
    "schedules",
    "summary",
]
