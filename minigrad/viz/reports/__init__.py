"""The HTML page of `viz.report`."""
