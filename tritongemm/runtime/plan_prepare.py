"""Planning the copies of operands that TMA, or the tensor cores, cannot take as they are."""

from __future__ import annotations

from tritongemm.core import DType
from tritongemm.kernels.parameters import Guard, Preparation, View
from tritongemm.kernels.prepare import MAX_CHUNKS, prepare, settle
from tritongemm.runtime.launch import Integer, Pointer
from tritongemm.runtime.matrix import Matrix
from tritongemm.runtime.recipe import Recipe
from tritongemm.runtime.views import size
from tritongemm.selection.waves import cdiv

_PROGRAMS_PER_CU = 8
_ROW_BYTES = 128  # rows that start on a cache line load fastest


def fits_tma(matrix: Matrix) -> bool:
    axis = matrix.contiguous_axis
    if axis is None or matrix.alignment < 16 or max(matrix.strides) * matrix.item_bytes >= 2**40:
        return False
    return matrix.strides[3 - axis] >= matrix.shape[axis]


class Preparer:
    """Collects the operands' copies, then launches them together."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.mode = recipe, recipe.solution.prepare
        self.jobs: list[Preparation] = []
        self.units: list[View] = []

    def readable(self, name: str) -> Matrix:
        """The operand as the Hopper kernel reads it: itself if possible."""
        recipe, source, operand = self.recipe, self.recipe.stored(name), self.recipe.operand(name)
        stored = {DType.E4M3: source.dtype, DType.TF32: DType.FP32}.get(recipe.math, recipe.math)
        dtype = {"fp16": DType.FP16, "planes": DType.BF16}.get(self.mode, stored)
        # wgmma transposes only 16-bit types.
        along_k = source.contiguous_axis != 1 or dtype.bits != 16
        same = dtype is source.dtype and self.mode == "none" and not (operand.rounding or operand.scale)
        if same and fits_tma(source) and source.contiguous_axis == (2 if along_k else 1):
            return source

        batch, rows, k = source.shape
        if not (source.strides[0] or self.mode != "none" or (operand.scale and operand.scale.strides[0])):
            batch = 1
        inner, outer = (k, rows) if along_k else (rows, k)
        padded = cdiv(inner * dtype.bits // 8, _ROW_BYTES) * _ROW_BYTES * 8 // dtype.bits
        copy = recipe.scratch(dtype, (batch * (3 if self.mode == "planes" else 1), outer, padded))
        copy = copy if along_k else copy.T
        self._add_job(name, batch, copy)
        return copy._replace(shape=(copy.shape[0], rows, k))

    def _add_job(self, name: str, batch: int, copy: Matrix) -> None:
        recipe, views, source = self.recipe, self.recipe.views, self.recipe.stored(name)
        _, rows, k = source.shape
        along_k = source.contiguous_axis != 1
        block_rows, block_k = _block(source, copy)
        strips = batch * cdiv(rows, block_rows)
        chunks = k if self.mode == "none" else min(MAX_CHUNKS.value, cdiv(_PROGRAMS_PER_CU * views.target.cus, strips))
        chunk = cdiv(cdiv(k, chunks), block_k) * block_k
        job = Preparation(
            recipe.operand(name)._replace(step_scale=None),
            views.view(copy, native_fp8=True),
            size(rows, [(source, 1)]),
            size(k, [(source, 2)]),
            size(copy.shape[1], [(copy, 1)]),
            size(copy.shape[2], [(copy, 2)]),
            Integer(chunk, block_k),
            Integer(strips * cdiv(k, chunk)),
            block_rows,
            block_k,
            along_k=along_k,
        )
        if self.mode != "none":
            side, padded_rows = recipe.solution.tile[name == "b"], cdiv(rows, 16) * 16
            tops = recipe.scratch(DType.INT32, (batch, cdiv(k, chunk), padded_rows)).T
            units = recipe.scratch(DType.FP32, (batch, 1, padded_rows))
            units = units._replace(strides=(units.strides[0], 0, 1))
            self.units.append(views.view(units.T if name == "a" else units, broadcasts=True))
            marks = self._words(batch * cdiv(rows, side))
            job = job._replace(
                tops=views.view(tops), units=views.view(units.T, broadcasts=True), marks=marks, mark_block=Integer(side)
            )
        self.jobs.append(job)

    def _words(self, count: int) -> Pointer:
        return self.recipe.views.pointer(self.recipe.scratch(DType.INT32, (1, 1, cdiv(count, 4) * 4)))

    def launch(self) -> Guard | None:
        """Returns the marks, if the copies hold only for some data."""
        any_mark = None if self.mode == "none" else self._words(1)
        programs = sum(job.programs.value for job in self.jobs)
        for kernel in (prepare, settle) if any_mark else (prepare,):
            arguments = *[*self.jobs, None, None][:2], any_mark, self.mode, self.recipe.dependent
            self.recipe.add(kernel, programs, *arguments, num_warps=8 if any_mark else 4, num_stages=1)
        if any_mark is None:
            return None
        a, b = self.jobs
        return Guard(any_mark, a.marks, b.marks, *self.recipe.solution.tile)


def _block(source: Matrix, copy: Matrix) -> tuple[int, int]:
    """A program's rows and K for one step: long runs on the contiguous side of the source and of the copy."""
    if (source.contiguous_axis != 1) != (copy.contiguous_axis != 1):
        return (128, 128) if source.item_bytes == 1 else (64, 64)
    if source.contiguous_axis == 1:
        return (64, 64) if source.item_bytes > 2 else (256, 16)
    return 16, 256
