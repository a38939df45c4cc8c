"""A Call's matrices and options as kernel arguments, with the facts that let the compiler vectorise."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import gcd
from typing import Any

import triton.language as tl

from tritongemm.core import ACTIVATIONS, DType, Target
from tritongemm.kernels.parameters import Epilogue, View
from tritongemm.runtime.call import Call
from tritongemm.runtime.describe import scales_first
from tritongemm.runtime.launch import Integer, Number, Pointer
from tritongemm.runtime.matrix import Matrix, Slot

ELEMENTS = {
    DType.FP64: "fp64",
    DType.FP32: "fp32",
    DType.TF32: "fp32",
    DType.FP16: "fp16",
    DType.BF16: "bf16",
    DType.E4M3: "fp8e4nv",
    DType.E5M2: "fp8e5",
    DType.E4M3_FNUZ: "fp8e4b8",
    DType.E5M2_FNUZ: "fp8e5b16",
    DType.INT8: "i8",
    DType.INT32: "i32",
}


def _width(alignment: int, item_bytes: int) -> int:
    """Accesses come in three widths, so that odd sizes share kernels: 16 bytes, 4 bytes, or one element."""
    return max(item_bytes, 16 if alignment % 16 == 0 else 4 if alignment % 4 == 0 else 1)


def vector(matrix: Matrix) -> int:
    """The elements that one access can take, given how the matrix's contiguous runs start and end."""
    axis = matrix.contiguous_axis
    if axis is None or matrix.dtype.is_complex or (matrix.dtype.is_packed and matrix.dtype is not DType.E2M1):
        return 1
    run_bytes = matrix.shape[axis] * matrix.dtype.bits // 8
    return _width(gcd(matrix.alignment, run_bytes), matrix.item_bytes) * 8 // matrix.dtype.bits


def size(value: int, along: Iterable[tuple[Matrix, int]]) -> Integer:
    """A size, known to be a multiple of what the matrices that are contiguous along it can use."""
    multiple = max([vector(matrix) for matrix, axis in along if matrix.contiguous_axis == axis], default=1)
    return Integer(value, gcd(value, multiple))


@dataclass(frozen=True)
class Views:
    """Makes Views for one target. The interpreter's conversions are wrong, so there all narrow types are decoded."""

    target: Target
    interpreted: bool = False
    doubles: bool = False  # the values meet fp64, which Triton does not convert fp8 to or from on sm_90

    def element(self, dtype: DType, native_fp8: bool = False) -> str:
        if dtype.bits <= 8 and not dtype.is_integer:
            hardware = native_fp8 or (dtype is DType.E4M3 and self.target.is_hopper and not self.doubles)
            return ELEMENTS[dtype] if hardware and dtype.is_fp8 and not self.interpreted else "u8"
        return "i16" if dtype is DType.BF16 and self.interpreted else ELEMENTS[dtype.real]

    def pointer(self, matrix: Matrix, native_fp8: bool = False) -> Pointer:
        item_bytes = max(1, matrix.dtype.real.bits // 8)
        width = _width(matrix.alignment if matrix.contiguous_axis else 1, item_bytes)
        near = self.target.is_amd and not matrix.tables and matrix.span < 2**31
        return Pointer(matrix.slot, self.element(matrix.dtype, native_fp8), matrix.offset, width, near)

    def view(self, matrix: Matrix, native_fp8: bool = False, broadcasts: bool = False) -> View:
        """With `broadcasts`, an axis of stride 0 is left out, so that it is loaded once."""
        pointer, reals = self.pointer(matrix, native_fp8), 2 if matrix.dtype.is_complex else 1
        multiple = max(1, pointer.multiple // matrix.item_bytes)
        wide = bool(matrix.tables) or matrix.span // matrix.item_bytes * reals >= 2**31

        def stride(axis: int) -> Any:
            value = matrix.strides[axis]
            if value == 0 and (broadcasts or axis == 0):
                return None
            return (
                reals
                if axis == matrix.contiguous_axis
                else Integer(value * reals, multiple, wide or value * reals >= 2**31)
            )

        tables = matrix.tables and tuple(None if at is None else self.table(at) for at in matrix.tables)
        blocks = matrix.blocks if matrix.blocks != (1, 1) else None
        return View(
            pointer,
            (stride(0), stride(1), stride(2)),
            matrix.dtype,
            blocks,
            matrix.packed_axis,
            tables,
            matrix.conjugate,
        )

    def table(self, start: int) -> Pointer:
        return Pointer(Slot.GROUPS, "i64", 8 * start, 8)

    def optional(self, matrix: Matrix | None) -> View | None:
        return self.view(matrix, broadcasts=True) if matrix else None

    def epilogue(self, call: Call, math: DType) -> Epilogue:
        matrices, out = call.matrices, call.matrices["out"]
        factors = {"alpha_vector": matrices.get("alpha_vector")}
        for name, k_axis, rounding in (("scale_a", 2, call.rounding[0]), ("scale_b", 1, call.rounding[1])):
            scale = matrices.get(name)
            factors[name] = None if not scale or scale.strides[k_axis] or scales_first(rounding) else scale

        dtype = tl.float64 if DType.FP64 in (math, out.dtype.real) or out.dtype is DType.INT32 else tl.float32
        arithmetic = (
            call.has_alpha or call.has_gamma or call.activation or matrices.keys() - {"a", "b", "out", "groups"}
        )

        def number(*slots: Slot) -> tuple[Number, ...]:
            return tuple(Number(slot, dtype.name) for slot in slots)

        parts, views = 2 if out.dtype.is_complex else 1, replace(self, doubles=dtype is tl.float64)
        return Epilogue(
            out=views.view(out),
            alpha=number(Slot.ALPHA, Slot.ALPHA_IMAGINARY)[:parts] if call.has_alpha else None,
            **{name: views.optional(factor) for name, factor in factors.items()},
            c=views.optional(matrices.get("c")),
            beta=number(Slot.BETA, Slot.BETA_IMAGINARY)[:parts] if "c" in matrices else None,
            scale_c=views.optional(matrices.get("scale_c")),
            bias=views.optional(matrices.get("bias")),
            activation=call.activation,
            activation_args=number(Slot.P, Slot.Q) if ACTIVATIONS.get(call.activation or "") else None,
            aux=views.view(matrices["aux"]) if "aux" in matrices else None,
            gradient=call.gradient,
            amax=Pointer(Slot.AMAX, "i32", multiple=4) if "amax" in matrices else None,
            gamma=number(Slot.GAMMA) if call.has_gamma else None,
            scale_out=views.optional(matrices.get("scale_out")),
            dtype=tl.int32 if math is DType.INT8 and out.dtype is DType.INT32 and not arithmetic else dtype,
        )
