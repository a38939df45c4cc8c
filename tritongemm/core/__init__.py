"""The vocabulary of the package: types, problems, solutions and targets, as frozen data. No torch, no Triton."""

from tritongemm.core.dtypes import DType
from tritongemm.core.errors import InputError
from tritongemm.core.problem import ACTIVATIONS, Epilogue, Problem, ProblemType, Scale, Storage
from tritongemm.core.solution import Solution
from tritongemm.core.target import TARGETS, Target, target_named
from tritongemm.core.version import VERSION

__all__ = [
    "ACTIVATIONS",
    "TARGETS",
    "VERSION",
    "DType",
    "Epilogue",
    "InputError",
    "Problem",
    "ProblemType",
    "Scale",
    "Solution",
    "Storage",
    "Target",
    "target_named",
]
