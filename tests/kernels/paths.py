"""Every kernel and fast path that can serve a type, to be forced one at a time."""

import pytest

from tritongemm.core import DType, ProblemType, Solution, target_named
from tritongemm.core.dtypes import default_out_type
from tritongemm.runtime.arguments import Arguments, torch_dtype
from tritongemm.runtime.execution import run
from tritongemm.selection.legality import rejection

PORTABLE = ["32x32x32 w4 s2", "64x64x32 w4 s2 split_k=3 swap", "16x64x32 w4 s3 swap prepare=planes"]
HOPPER = [
    "128x192x64 w8 s3 split_k=2",
    "192x128x64 w8 s3 pingpong",
    "64x128x64 w8 s4 pingpong",
    "16x64x128 w4 s4 split_k=2 swap",
    "96x128x64 w8 s3 swap prepare=align",
    "128x128x64 w8 s4 prepare=fp16",
    "64x64x32 w4 s4 split_k=2 prepare=planes",
]
THIN = ["8x16x1024 w4 s1 swap", "16x32x512 w4 s2 swap", "16x32x256 w8 s1 swap prepare=planes"]
NARROW = ["8x32x512 w4 s2 split_k=2 swap", "24x64x256 w8 s3 swap"]
SOLUTIONS = [
    Solution.parse(f"{kernel} {text}")
    for kernel, texts in (("portable", PORTABLE), ("hopper", HOPPER), ("thin", THIN), ("narrow", NARROW))
    for text in texts
]


def kind_of(a, b=None, out=None, layout="NN", **options):
    a, b = DType.parse(a), DType.parse(b or a)
    if a is DType.TF32:
        a, b, options = DType.FP32, DType.FP32, {"round_a": a, "round_b": a, **options}
    return ProblemType(
        a, b, DType.parse(out) if out else default_out_type(a, b), layout[1] == "N", layout[0] == "T", **options
    )


def solutions_for(kind):
    return [solution for solution in SOLUTIONS if not rejection(kind, solution, target_named("sm_90"))]


def marks_for(solution):
    return [pytest.mark.gpu, pytest.mark.hopper] if solution.kernel != "portable" else []


def every_path(*names):
    """Parameters `dtype`, `precision` and `solution`; or only `solution`, for a single type."""
    cases = [(name, solution) for name in names for solution in solutions_for(kind_of(name))]
    if len(names) == 1:
        return pytest.mark.parametrize("solution", [pytest.param(s, marks=marks_for(s), id=str(s)) for _, s in cases])
    return pytest.mark.parametrize(
        ("dtype", "precision", "solution"),
        [
            pytest.param(
                torch_dtype(DType.parse(name)),
                "tf32" if name == "tf32" else "fp32",
                s,
                marks=marks_for(s),
                id=f"{name} {s}",
            )
            for name, s in cases
        ],
    )


def forced(solution, a, b, c=None, **options):
    return run(Arguments(a, b, c, **options), "triton", solution)


def relative_error(out, exact):
    return ((out.double() - exact).norm() / exact.norm()).item()
