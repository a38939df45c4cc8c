"""Between BLAS's column-major axes and torch's. torch computes the transposed product, so A is b and M is n."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tritongemm.core import DType, Epilogue, Problem, ProblemType, Scale, Storage


class Operand(NamedTuple):
    """A or B, as BLAS describes it."""

    stored: DType
    multiplied: DType
    transposed: bool
    conjugated: bool = False
    scale: Scale | None = None

    @property
    def rounding(self) -> DType | None:
        """Widening is exact, so only a conversion that can lose bits is part of the problem."""
        lossy = self.multiplied is not self.stored and self.multiplied.bits <= self.stored.bits
        return self.multiplied if lossy else None


class Size(NamedTuple):
    """Sizes in Tensile's order, with the leading dimensions and batch strides of D, C, A and B. 0 is the least."""

    m: int
    n: int
    batch: int
    k: int
    leading: tuple[int, ...] = (0, 0, 0, 0)
    strides: tuple[int, ...] = (0, 0, 0, 0)


def problem_type(a: Operand, b: Operand, out: DType, epilogue: Epilogue) -> ProblemType:
    return ProblemType(
        a=b.stored,
        b=a.stored,
        out=out,
        a_along_k=not b.transposed,
        b_along_k=a.transposed,
        round_a=b.rounding,
        round_b=a.rounding,
        scale_a=b.scale,
        scale_b=a.scale,
        conjugate_a=b.conjugated and b.stored.is_complex,
        conjugate_b=a.conjugated and a.stored.is_complex,
        epilogue=epilogue,
    )


def problem(kind: ProblemType, size: Size, offsets: tuple[int, ...] = (0, 0, 0, 0)) -> Problem:
    """The problem of one size. With a list type it is a batch that is given as arrays of pointers."""
    m, n, k = size.n, size.m, size.k
    strided = size.batch > 1 and not kind.grouping
    out, c, b, a = (
        Storage(
            leading if leading > extent else 0,
            offset,
            stride if strided and stride > max(leading, extent) * lines else 0,
        )
        for (extent, lines), leading, stride, offset in zip(
            _shapes(kind, m, n, k), size.leading, size.strides, offsets, strict=True
        )
    )
    members = ((m, n, k),) * size.batch if kind.grouping else ()
    return Problem(kind, m, n, k, size.batch, a, b, c if kind.epilogue.c else Storage(), out, members)


def grouped(kind: ProblemType, sizes: list[Size]) -> Problem:
    """One list problem of all the sizes. A batched size gives a member for each of its matrices."""
    members = tuple(member for size in sizes for member in ((size.n, size.m, size.k),) * size.batch)
    m, n, k = map(max, zip(*set(members), strict=True))
    return Problem(kind, m, n, k, len(members), members=members)


def as_list(kind: ProblemType) -> ProblemType:
    return replace(kind, grouping="list")


def measures(problem: Problem) -> list[dict[str, float]]:
    """What Tensile's Assert* parameters can limit, for each distinct member."""
    results = []
    for m, n, k in dict.fromkeys(problem.members or [(problem.m, problem.n, problem.k)]):
        found: dict[str, float] = {"M": n, "N": m, "K": k, "batch": problem.batch, "the element stride": 1}
        storages = (problem.out, problem.c if problem.type.epilogue.c else problem.out, problem.b, problem.a)
        for name, storage, (extent, lines) in zip("dcab", storages, _shapes(problem.type, m, n, k), strict=True):
            found[f"ld{name}"] = storage.leading or extent
            found[f"stride_{name}"] = storage.batch_stride or found[f"ld{name}"] * lines
        found["ldc - ldd"] = found["ldc"] - found["ldd"]
        found["flops per byte"] = round(problem.flops / max(problem.bytes, 1), 2)
        results.append(found)
    return results


def _shapes(kind: ProblemType, m: int, n: int, k: int) -> tuple[tuple[int, int], ...]:
    """The contiguous extent and the other extent of D, C, A and B, from torch's sizes."""
    return (n, m), (n, m), (k, n) if kind.b_along_k else (n, k), (k, m) if kind.a_along_k else (m, k)
