"""The tuner: compile, validate, time, and record.

The process that the user starts loads no torch. `run` reads the input and writes the folder, `tuner` takes one problem
through its steps, and the steps (`compiling`, `checking`, `measuring`) run in the processes of `workers`.
"""

from tritongemm.tune.run import tune

__all__ = ["tune"]
