"""Tensile configs, BLAS logs and shape lists, read into groups of problems and mapped solutions."""

from tritongemm.formats.plain import problem_from_dict, problem_to_dict
from tritongemm.formats.reader import architectures, read
from tritongemm.formats.shapes import write_shapes
from tritongemm.formats.workload import Fills, Fork, Group, Init, Rejected, Settings, Workload

__all__ = [
    "Fills",
    "Fork",
    "Group",
    "Init",
    "Rejected",
    "Settings",
    "Workload",
    "architectures",
    "problem_from_dict",
    "problem_to_dict",
    "read",
    "write_shapes",
]
