"""A checked call, reduced to batches of matrices. Everything that a plan depends on is here."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from tritongemm.core import DType, Epilogue, Problem, ProblemType, Scale, Storage
from tritongemm.runtime.matrix import Matrix

_PARTNERS = {"a": "b", "b": "a", "scale_a": "scale_b", "scale_b": "scale_a"}


@dataclass(frozen=True)
class Call:
    matrices: dict[str, Matrix]  # by argument: a is (m, k), b is (k, n), and each scale lies as its operand does
    shape: tuple[int, ...]  # of the result
    k: int  # 0 if alpha is, since the operands are then not read
    rounding: tuple[DType | None, DType | None] = (None, None)
    has_alpha: bool = False  # a number other than 1 multiplies the sums
    has_gamma: bool = False  # scale_out is a number other than 1
    activation: str | None = None
    gradient: bool = False
    bias_source: Literal["a", "b", "out"] | None = None
    grouping: Literal["list", "rows"] | None = None
    members: tuple[tuple[int, int, int], ...] = ()

    def transposed(self) -> Call:
        """The same work, as b.T @ a.T into out.T. The bias gradient is not turned: it is taken from the first form."""
        matrices = {_PARTNERS.get(name, name): matrix.T for name, matrix in self.matrices.items()}
        members = tuple((n, m, k) for m, n, k in self.members)
        return replace(self, matrices=matrices, rounding=(self.rounding[1], self.rounding[0]), members=members)

    @cached_property
    def row_major(self) -> Call:
        """The form whose output is row-major, which is the one that problems and solutions speak of."""
        return self.transposed() if self.matrices["out"].contiguous_axis == 1 and not self.grouping else self

    @cached_property
    def problem(self) -> Problem:
        call = self.row_major
        a, b, out, c = (call.matrices.get(name) for name in ("a", "b", "out", "c"))
        assert a and b and out
        kind = ProblemType(
            a.dtype,
            b.dtype,
            out.dtype,
            (a.packed_axis or a.contiguous_axis) != 1,
            (b.packed_axis or b.contiguous_axis) == 1,
            *call.rounding,
            _scale(call.matrices.get("scale_a")),
            _scale(call.matrices["scale_b"].T if "scale_b" in call.matrices else None),
            a.conjugate,
            b.conjugate,
            call.grouping,
            call._epilogue(),
        )
        if call.members:
            m, n, k = map(max, zip(*call.members, strict=True))
            return Problem(kind, m, n, k, len(call.members), members=call.members)
        batch, m, n = out.shape
        return Problem(kind, m, n, call.k, batch, a.storage, b.storage, c.storage if c else Storage(), out.storage)

    def _epilogue(self) -> Epilogue:
        bias, vector = self.matrices.get("bias"), self.matrices.get("alpha_vector")
        return Epilogue(
            c="c" in self.matrices,
            bias=bias and _axis(bias),
            bias_dtype=bias.dtype if bias else None,
            bias_batched=bool(bias and bias.strides[0] and not self.members),
            alpha_vector=vector and _axis(vector),
            activation=self.activation,
            scale_c="scale_c" in self.matrices,
            scale_out="scale_out" in self.matrices,
            aux="aux" in self.matrices,
            gradient=self.gradient,
            amax="amax" in self.matrices,
            bias_grad=self.bias_source,
        )


def _axis(vector: Matrix) -> Any:
    return "m" if vector.strides[1] and not vector.strides[2] else "n"


def _scale(scale: Matrix | None) -> Scale | None:
    if scale is None:
        return None
    rows, k = (block if stride else 0 for block, stride in zip(scale.blocks or (1, 1), scale.strides[1:], strict=True))
    return Scale(rows, k, DType.E8M0 if scale.dtype is DType.E8M0 else DType.FP32)
