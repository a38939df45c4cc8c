"""Planning the copies of operands that TMA, or the tensor cores, cannot take as they are."""

from __future__ import annotations

from tritongemm.core import DType
from tritongemm.core.target import LINE_BYTES
from tritongemm.core.tiling import cdiv
from tritongemm.kernels.parameters import Guard, Operand, Preparation, View
from tritongemm.kernels.prepare import MAX_CHUNKS, prepare, settle
from tritongemm.runtime.launch import Integer, Pointer
from tritongemm.runtime.matrix import Matrix
from tritongemm.runtime.recipe import Recipe
from tritongemm.runtime.views import size
from tritongemm.selection.waves import worth_aligning

CONVERTING_PROGRAMS, SETTLING_PROGRAMS = 2, 1  # for each CU and operand; settling usually finds nothing to do


def fits_tma(matrix: Matrix) -> bool:
    axis = matrix.contiguous_axis
    if axis is None or matrix.alignment < 16 or max(matrix.strides) * matrix.item_bytes >= 2**40:
        return False
    return matrix.strides[3 - axis] >= matrix.shape[axis]


class Preparer:
    """Collects the operands' copies, then launches them together."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.aligns = recipe, recipe.solution.prepare == "align"
        self.mode = "none" if self.aligns else recipe.solution.prepare
        self.jobs: list[Preparation] = []
        self.units: list[View] = []

    def readable(self, source: Matrix, operand: Operand, dtype: DType) -> Matrix:
        """The operand's values as a matrix of `dtype` that the Hopper kernel can read: `source` itself if possible."""
        along_k = source.contiguous_axis != 1 or dtype.bits != 16  # wgmma transposes only 16-bit types
        same = (
            self.mode == "none"
            and dtype is source.dtype
            and operand.rounding in (None, DType.TF32)
            and not operand.scale
        )
        if same and fits_tma(source) and source.contiguous_axis == (2 if along_k else 1):
            (_, m, n), rows = self.recipe.call.matrices["out"].shape, source.shape[1]
            aligns = self.aligns and worth_aligning(rows, m + n - rows)
            if not aligns or source.strides[1 if along_k else 2] * source.item_bytes % LINE_BYTES == 0:
                return source

        if source.dtype.is_complex:
            source = source._replace(shape=(source.shape[0], source.shape[1] << operand.is_blocks, 2 * source.shape[2]))
        batch, rows, k = source.shape
        if not (source.strides[0] or self.mode != "none" or (operand.scale and operand.scale.strides[0])):
            batch = 1
        inner, outer = (k, rows) if along_k else (rows, k)
        padded = cdiv(inner * dtype.bits // 8, LINE_BYTES) * LINE_BYTES * 8 // dtype.bits
        copy = self.recipe.scratch(dtype, (batch * (3 if self.mode == "planes" else 1), outer, padded))
        copy = copy if along_k else copy.T
        self._add_job(source, operand._replace(step_scale=None), batch, copy)
        return copy._replace(shape=(copy.shape[0], rows, k))

    def _add_job(self, source: Matrix, operand: Operand, batch: int, copy: Matrix) -> None:
        recipe, views, (_, rows, k) = self.recipe, self.recipe.views, source.shape
        block_rows, block_k = _block(source, copy)
        job = Preparation(
            operand,
            views.view(copy, native_fp8=True),
            size(rows, [(source, 1)]),
            size(k, [(source, 2)]),
            size(copy.shape[1], [(copy, 1)]),
            size(copy.shape[2], [(copy, 2)]),
            Integer(block_k, block_k),
            Integer(batch * cdiv(rows, block_rows) * cdiv(k, block_k)),
            block_rows,
            block_k,
            along_k=source.contiguous_axis != 1,
        )
        if self.mode != "none":
            job, is_b = self._spread(job, CONVERTING_PROGRAMS), bool(self.jobs)
            side, padded_rows, chunks = recipe.solution.tile[is_b], cdiv(rows, 16) * 16, cdiv(k, job.chunk.value)
            units = recipe.scratch(DType.FP32, (batch, 1, padded_rows))
            units = units._replace(strides=(units.strides[0], 0, 1))
            self.units.append(views.view(units if is_b else units.T, broadcasts=True))
            job = job._replace(
                tops=views.view(recipe.scratch(DType.INT32, (batch, chunks, padded_rows)).T),
                recorded=Integer(chunks),
                units=views.view(units.T, broadcasts=True),
                marks=self._words(batch * cdiv(rows, side)),
                mark_block=Integer(side),
            )
        self.jobs.append(job)

    def _spread(self, job: Preparation, programs_per_cu: int) -> Preparation:
        """Cut K into as many chunks as give that many programs."""
        k = job.k.value
        strips = job.programs.value // cdiv(k, job.chunk.value)
        chunks = min(MAX_CHUNKS.value, max(1, programs_per_cu * self.recipe.views.target.cus // strips))
        chunk = cdiv(cdiv(k, chunks), job.block_k) * job.block_k
        return job._replace(chunk=Integer(chunk, job.block_k), programs=Integer(strips * cdiv(k, chunk)))

    def _words(self, count: int) -> Pointer:
        return self.recipe.views.pointer(self.recipe.scratch(DType.INT32, (1, 1, cdiv(count, 4) * 4)))

    def launch(self) -> Guard | None:
        """Returns the marks, if the copies hold only for some data."""
        any_mark = None if self.mode == "none" else self._words(1)
        passes = [(prepare, self.jobs)]
        if any_mark:
            passes.append((settle, [self._spread(job, SETTLING_PROGRAMS) for job in self.jobs]))
        for kernel, jobs in passes:
            a, b, *_ = *jobs, None, None
            programs, warps = sum(job.programs.value for job in jobs), 8 if any_mark else 4
            self.recipe.add(kernel, programs, a, b, any_mark, self.mode, self.recipe.on_hopper, num_warps=warps)
        return Guard(any_mark, self.jobs[0].marks, self.jobs[1].marks, *self.recipe.solution.tile) if any_mark else None


def _block(source: Matrix, copy: Matrix) -> tuple[int, int]:
    """A program's rows and K for one step: long runs on the contiguous side of the source and of the copy."""
    if (source.contiguous_axis != 1) != (copy.contiguous_axis != 1):
        return (128, 128) if source.item_bytes == 1 else (64, 64)
    if source.contiguous_axis == 1:
        return (64, 64) if source.item_bytes > 2 else (256, 16)
    return 8, 512
