"""Operand preparation: copies that TMA can read and the tensor cores multiply fast. One launch serves both operands.

"none"    the same values, decoded, aligned and turned to lie along K if the type needs it.
"fp16"    TF32 values as fp16, which has the same mantissa, with a power of two taken out of each row.
"planes"  fp32 values as the sum of three bf16 planes.

The last two hold only for some data. `prepare` records each row's misfits, and `settle` marks the tiles they reach.
"""

import triton
import triton.language as tl

from tritongemm.kernels.memory import address, load_operand, store
from tritongemm.kernels.numbers import as_planes, power_of_two
from tritongemm.kernels.overlap import await_inputs, release_next
from tritongemm.kernels.parameters import Preparation, given

MAX_CHUNKS = tl.constexpr(32)
_SAMPLE = tl.constexpr(32)
_MAGNITUDE = tl.constexpr(0x7FFFFFFF)


@triton.jit
def _place(job: Preparation, index: tl.tensor) -> tl.tuple:
    """This program's batch, chunk and rows. Neighbouring programs read neighbouring memory."""
    strips, chunks = tl.cdiv(job.rows, job.block_rows), tl.cdiv(job.k, job.chunk)
    batch, index = index // (strips * chunks), index % (strips * chunks)
    if job.along_k:
        strip, chunk = index // chunks, index % chunks
    else:
        strip, chunk = index % strips, index // strips
    return batch, chunk, (strip * job.block_rows + tl.arange(0, job.block_rows))[:, None]


@triton.jit
def _unit_exponent(top: tl.tensor, place: tl.constexpr) -> tl.tensor:
    """The exponent that brings `top` to 2^place. It is bounded so that a row's unit times a column's is normal."""
    return tl.minimum(tl.maximum((top >> 23) - (127 + place), -63), 63)


@triton.jit
def _convert(
    job: Preparation, batch: tl.tensor, chunk: tl.tensor, rows: tl.tensor, exponent: tl.tensor, mode: tl.constexpr
) -> tl.tensor:
    """Write one chunk of some rows. Returns the bits of each row's largest magnitude, negative on a misfit."""
    tops = tl.full((job.block_rows, job.block_k), 0, tl.uint32)
    end = tl.minimum(chunk * job.chunk + job.chunk, job.k)
    for start in tl.range(chunk * job.chunk, end, job.block_k, num_stages=1 if mode == "none" else 3):
        ks = tl.multiple_of(start, job.block_k) + tl.arange(0, job.block_k)[None, :]
        x = load_operand(job.source, batch, rows, ks, job.rows, job.k)
        if mode == "none":
            store(job.copy, x.to(job.copy.pointer.dtype.element_ty), batch, rows, ks, job.padded_rows, job.padded_k)
        else:
            x = x.to(tl.float32)
            if mode == "fp16":
                half = (x * power_of_two(-exponent)).to(tl.float16)
                store(job.copy, half, batch, rows, ks, job.padded_rows, job.padded_k)
                fits = half.to(tl.float32) * power_of_two(exponent) == x
            else:
                planes, fits = as_planes(x, tl.bfloat16)
                for plane in tl.static_range(3):
                    store(job.copy, planes[plane], 3 * batch + plane, rows, ks, job.padded_rows, job.padded_k)
            size = x.to(tl.uint32, bitcast=True) & _MAGNITUDE
            tops = tl.maximum(tops & _MAGNITUDE, size) | tl.where(fits, tops & 0x80000000, 0x80000000)
    return tl.max(tops & _MAGNITUDE, 1, keep_dims=True).to(tl.int32) | (tl.max(tops >> 31, 1, keep_dims=True) << 31).to(
        tl.int32
    )


@triton.jit
def _prepare(job: Preparation, index: tl.tensor, mode: tl.constexpr) -> None:
    batch, chunk, rows = _place(job, index)
    exponent = 0
    if mode == "fp16":
        # Guessing the unit from a sample, with room for values 4 times as large, saves reading the operand twice.
        sample = load_operand(job.source, batch, rows, tl.arange(0, _SAMPLE)[None, :], job.rows, job.k)
        exponent = _unit_exponent(tl.max(sample.to(tl.int32, bitcast=True) & _MAGNITUDE, 1, keep_dims=True), 13)
    top = _convert(job, batch, chunk, rows, exponent, mode)
    if mode != "none":
        tl.store(address(job.tops, batch, rows, chunk), top, rows < job.rows)
        if chunk == 0:
            tl.store(job.marks + batch * tl.cdiv(job.rows, job.mark_block) + rows // job.mark_block, 0, rows < job.rows)
            if mode == "fp16":
                tl.store(address(job.units, batch, rows, 0), power_of_two(exponent), rows < job.rows)


@triton.jit
def _settle(job: Preparation, index: tl.tensor, any_mark: tl.tensor, mode: tl.constexpr) -> None:
    batch, chunk, rows = _place(job, index)
    chunks = tl.arange(0, MAX_CHUNKS)[None, :]
    tops = tl.load(address(job.tops, batch, rows, chunks), (rows < job.rows) & (chunks < job.recorded), 0)
    top = tl.min(tops, 1, keep_dims=True)
    if tl.min(top) < 0:
        if mode == "fp16":
            exponent = _unit_exponent(tl.max(tops & _MAGNITUDE, 1, keep_dims=True), 15)
            top = _convert(job, batch, chunk, rows, exponent, mode)
            tl.store(address(job.units, batch, rows, 0), power_of_two(exponent), (rows < job.rows) & (chunk == 0))
        misfit = (top < 0) & (rows < job.rows)
        tl.store(job.marks + batch * tl.cdiv(job.rows, job.mark_block) + rows // job.mark_block, 1, misfit)
        tl.store(any_mark + rows * 0, 1, misfit)


@triton.jit
def prepare(a: Preparation, b: Preparation, any_mark: tl.tensor, mode: tl.constexpr, dependent: tl.constexpr) -> None:
    await_inputs(dependent)
    release_next(dependent)
    if given(any_mark):
        tl.store(any_mark, 0, tl.program_id(0) == 0)
    if not given(b) or tl.program_id(0) < a.programs:
        _prepare(a, tl.program_id(0), mode)
    else:
        _prepare(b, tl.program_id(0) - a.programs, mode)


@triton.jit
def settle(a: Preparation, b: Preparation, any_mark: tl.tensor, mode: tl.constexpr, dependent: tl.constexpr) -> None:
    """Convert again, with their true largest values, the rows whose guessed unit failed; mark what still misfits."""
    await_inputs(dependent)
    release_next(dependent)
    if tl.program_id(0) < a.programs:
        _settle(a, tl.program_id(0), any_mark, mode)
    else:
        _settle(b, tl.program_id(0) - a.programs, any_mark, mode)
