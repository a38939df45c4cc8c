"""Tensile configs, BLAS logs and shape lists, read into groups of problems and mapped solutions.

Being built, with these signatures:

    read(paths: Iterable[str | Path], target: Target, overrides: Sequence[str] = ()) -> Workload
        Files or folders. `overrides` are the KEY=VALUE words of --global-parameters; a bad one raises InputError.
    architectures(paths: Iterable[str | Path]) -> list[str]
        The distinct ArchitectureName values of the files, in order. It never raises.
    read_shapes(shapes: Sequence[str], dtype: str, target: Target, layout: str = "NN") -> Group
        --shape MxNxK[xBATCH] --dtype --layout, in torch's axes. It raises InputError.
    write_shapes(path: str | Path, calls: Mapping[Problem, int]) -> None
    problem_to_dict(problem: Problem) -> dict, problem_from_dict(data: dict) -> Problem
"""

from tritongemm.formats.workload import Fills, Fork, Group, Init, Rejected, Settings, Workload

__all__ = ["Fills", "Fork", "Group", "Init", "Rejected", "Settings", "Workload"]
