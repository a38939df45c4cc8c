"""The launches and the scratch memory that run a call with a given solution."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from math import gcd, prod
from typing import Any

import triton.language as tl

from tritongemm.core import DType, Solution
from tritongemm.core.arithmetic import math_type, scales_partial_sums
from tritongemm.core.tiling import cdiv
from tritongemm.kernels.parameters import Operand, Partials, Schedule
from tritongemm.runtime.call import Call
from tritongemm.runtime.describe import scales_first
from tritongemm.runtime.launch import Integer, Launch, Pointer
from tritongemm.runtime.matrix import Matrix, Slot
from tritongemm.runtime.views import Views, size
from tritongemm.selection.waves import Division

_SCRATCH_ALIGNMENT = 256


@dataclass
class Recipe:
    """Filled in by the kernels' planners, which share the pieces below."""

    given: Call
    solution: Solution
    views: Views
    launches: list[Launch] = field(default_factory=list)
    scratch_bytes: int = 0
    counters: int = 0

    @cached_property
    def call(self) -> Call:
        """The call as the kernel sees it."""
        return self.given.row_major.transposed() if self.solution.swap else self.given.row_major

    @cached_property
    def math(self) -> DType:
        return math_type(self.given.problem.type, self.views.target)

    @property
    def sums(self) -> tl.dtype:
        return {DType.FP64: tl.float64, DType.INT8: tl.int32}.get(self.math, tl.float32)

    @property
    def on_hopper(self) -> bool:
        """Whether kernels can use Hopper's own instructions, and so start early, by programmatic dependent launch."""
        return self.views.target.is_hopper and not self.views.interpreted

    def add(self, kernel: Any, programs: int, *arguments: Any, **options: Any) -> None:
        target = self.views.target
        threads = programs * options["num_warps"] * target.wave_size  # HIP counts a grid's threads in 32 bits
        if programs >= 2**31 or (target.is_amd and threads >= 2**32):
            raise ValueError(f"the result, of shape {self.given.shape}, has more tiles than one launch can have")
        if programs:
            self.launches.append(
                Launch(kernel, programs, arguments, options | ({"launch_pdl": True} if self.on_hopper else {}))
            )

    def scratch(self, dtype: DType, shape: tuple[int, int, int]) -> Matrix:
        """Room for a contiguous batch of row-major matrices."""
        matrix = Matrix(
            Slot.SCRATCH, dtype, shape, (shape[1] * shape[2] * (shape[0] > 1), shape[2], 1), self.scratch_bytes
        )
        self.scratch_bytes += cdiv(prod(shape) * matrix.item_bytes, _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        return matrix

    def stored(self, name: str) -> Matrix:
        """a or b, as rows by K."""
        return self.call.matrices["a"] if name == "a" else self.call.matrices["b"].T

    def operand(self, name: str) -> Operand:
        kind, rounding = self.given.problem.type, self.call.rounding[name == "b"]
        view = self.views.view(self.stored(name), native_fp8=self.math is DType.E4M3)
        plain = Operand(
            view,
            rounding=rounding,
            rounds_natively=rounding is DType.TF32 and self.on_hopper,
            is_blocks=name == "b" and kind.b.is_complex,
        )
        scale = self.call.matrices.get(f"scale_{name}")
        scale = scale.T if scale and name == "b" else scale
        if scale is None or not (scale.strides[2] or scales_first(rounding)):
            return plain
        grid = kind.scale_a if (name == "a") != self.solution.swap else kind.scale_b
        if scales_partial_sums(grid, kind, self.views.target) and not scales_first(rounding):
            return plain._replace(step_scale=self.views.optional(scale))
        return plain._replace(scale=self.views.optional(scale))

    def schedule(self, division: Division, reads_operands: bool = True) -> Schedule:
        """`reads_operands` is False where TMA reads them, so that their alignment does not make new kernels."""
        call, out = self.call, self.call.matrices["out"]
        a, b = ([(call.matrices[name], axis) for axis in (1, 2)] if reads_operands else [] for name in "ab")
        sizes = [
            size(out.shape[1], [(out, 1), *a[:1]]),
            size(out.shape[2], [(out, 2), *b[1:]]),
            size(call.k, a[1:] + b[:1]),
        ]
        groups: Any = None
        if call.grouping == "rows":
            groups, sizes[0] = Pointer(Slot.GROUPS, "i32", multiple=4), Integer(out.shape[1])
        elif call.grouping == "list":
            groups = tuple(self.views.table(axis * len(call.members)) for axis in range(3))
            counted = [size_unit(column) for column in zip(*call.members, strict=True)]
            sizes = [Integer(unit, gcd(unit, known.multiple)) for unit, known in zip(counted, sizes, strict=True)]
        if out.dtype.is_complex:
            sizes[1:] = [Integer(2 * real.value, 2) for real in sizes[1:]]
        counts = (out.shape[0], division.units, division.whole, division.split, division.part_steps)
        schedule = Schedule._make([*sizes, *map(Integer, counts), Integer(self.solution.group_m), groups])
        if self.solution.kernel == "hopper":
            return schedule
        # Where a program does a single tile, the divisions that find it count. These constants spare it most of them.
        schedule = schedule._replace(band=1) if self.solution.group_m == 1 else schedule
        return schedule._replace(whole=None, split=1, part_steps=0) if self.solution.split_k == 1 else schedule

    def partials(self, division: Division, shares: int = 1) -> Partials:
        split_tiles = division.tiles - division.whole
        dtype = {tl.float64.name: DType.FP64, tl.int32.name: DType.INT32}.get(self.sums.name, DType.FP32)
        sums = self.scratch(dtype, (1, split_tiles * division.split, self.solution.block_m * self.solution.block_n))
        self.counters = split_tiles * shares
        return Partials(self.views.pointer(sums), Pointer(Slot.COUNTERS, "i32", multiple=4))


def by_block(operand: Operand) -> Operand:
    """The operand for a kernel that indexes its scales by their blocks, and not by its elements."""
    return operand._replace(scale=operand.scale._replace(blocks=None)) if operand.scale else operand


def size_unit(sizes: tuple[int, ...]) -> int:
    """What a list's table counts its members' sizes in."""
    return gcd(32, *sizes)
