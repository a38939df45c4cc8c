"""The command line: arguments, progress and exit status. A command imports what is heavy only when it runs."""

from tritongemm.cli.app import main, tune_main

__all__ = ["main", "tune_main"]
