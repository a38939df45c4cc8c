"""A run's results as pandas frames, and as one HTML page."""

from tritongemm.report.frames import compare, load_results, rejections, speedups, winners
from tritongemm.report.page import write_report

__all__ = ["compare", "load_results", "rejections", "speedups", "winners", "write_report"]
