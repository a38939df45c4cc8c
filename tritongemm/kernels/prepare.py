"""Operand preparation: copies that TMA can read and the tensor cores multiply fast. One launch serves both operands.

"none"    the same values, decoded, aligned and turned to lie along K if the type needs it.
"fp16"    TF32 values as fp16, which has the same mantissa, with a power of two taken out of each row.
"planes"  fp32 values as the sum of three bf16 planes.

The last two hold only for some data. `prepare` records each row's misfits, and `settle` marks the tiles they reach.

Gradients always have a few values so far under their row's largest that fp16 drops their last bits. That is harmless
where both operands are dense. Call a row thin unless 5/8 of its scaled values are at least 8, and all that it loses is
at most K 2^-33. Two rows that are not thin meet in K/4 such values, so the sum of their products' magnitudes is at
least 16 K, and the losses change it by at most K 2^-16: a share of 2^-20, less than the tensor cores' own sums err. So
a tile is marked if any of its rows or columns has a misfit, and any is thin.
"""

import triton
import triton.language as tl

from tritongemm.kernels.memory import address, load_operand, store
from tritongemm.kernels.numbers import power_of_two
from tritongemm.kernels.overlap import await_inputs, release_next
from tritongemm.kernels.parameters import Preparation, given
from tritongemm.kernels.planes import as_planes

MAX_CHUNKS = tl.constexpr(32)
_SAMPLE = tl.constexpr(32)
_MAGNITUDE, _INFINITY = tl.constexpr(0x7FFFFFFF), tl.constexpr(0x7F800000)
_LARGE, _LEAST_LARGE, _MOST_LOST = tl.constexpr(8.0), tl.constexpr(5 / 8), tl.constexpr(2.0**-33)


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
    job: Preparation, batch: tl.tensor, chunk: tl.tensor, rows: tl.tensor, exponent: tl.tensor, mode: tl.constexpr,
    final: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Write a chunk of some rows. Returns the bits of each row's largest magnitude: negative on a misfit, odd if thin.

    Only a `final` conversion adds up its losses, since an earlier one that has any is done again.
    """
    tops = tl.full((job.block_rows, job.block_k), 0, tl.uint32)
    large, lost = tops.to(tl.float16), tops.to(tl.float32)  # a count in fp16 saves registers, and can only fall short
    end = tl.minimum(chunk * job.chunk + job.chunk, job.k)
    for start in tl.range(chunk * job.chunk, end, job.block_k, num_stages=1 if mode == "none" else 3):
        ks = tl.multiple_of(start, job.block_k) + tl.arange(0, job.block_k)[None, :]
        x = load_operand(job.source, batch, rows, ks, job.rows, job.k)
        if mode == "none":
            store(job.copy, x.to(job.copy.pointer.dtype.element_ty), batch, rows, ks, job.padded_rows, job.padded_k)
        else:
            x = x.to(tl.float32)
            if mode == "fp16":
                scaled = x * power_of_two(-exponent)
                half = scaled.to(tl.float16)
                store(job.copy, half, batch, rows, ks, job.padded_rows, job.padded_k)
                fits = half.to(tl.float32) * power_of_two(exponent) == x
                large += (tl.abs(scaled) >= _LARGE).to(tl.float16)
                if final:
                    lost += tl.abs(scaled - half.to(tl.float32))
            else:
                planes, fits = as_planes(x, tl.bfloat16)
                for plane in tl.static_range(3):
                    store(job.copy, planes[plane], 3 * batch + plane, rows, ks, job.padded_rows, job.padded_k)
            size = x.to(tl.uint32, bitcast=True) & _MAGNITUDE
            tops = tl.maximum(tops & _MAGNITUDE, size) | tl.where(fits, tops & 0x80000000, 0x80000000)
    top, misfit = tl.max(tops & _MAGNITUDE, 1, keep_dims=True), tl.max(tops >> 31, 1, keep_dims=True)
    thin = misfit
    if mode == "fp16":
        length = end - chunk * job.chunk
        dense = (tl.sum(large.to(tl.float32), 1, keep_dims=True) >= _LEAST_LARGE * length) & (top < _INFINITY)
        if final:
            dense &= tl.sum(lost, 1, keep_dims=True) <= _MOST_LOST * length
        thin = (~dense).to(tl.uint32)
    return (misfit << 31 | top >> 1 << 1 | thin).to(tl.int32)


@triton.jit
def _prepare(job: Preparation, index: tl.tensor, mode: tl.constexpr) -> None:
    batch, chunk, rows = _place(job, index)
    exponent = 0
    if mode == "fp16":
        # Guessing the unit from a sample, with room for values 8 times as large, saves reading the operand twice.
        sample = load_operand(job.source, batch, rows, tl.arange(0, _SAMPLE)[None, :], job.rows, job.k)
        sizes = sample.to(tl.float32).to(tl.int32, bitcast=True) & _MAGNITUDE
        exponent = _unit_exponent(tl.max(sizes, 1, keep_dims=True), 12)
    top = _convert(job, batch, chunk, rows, exponent, mode, False)
    if mode != "none":
        tl.store(address(job.tops, batch, rows, chunk), top, rows < job.rows)
        if chunk == 0:
            tl.store(job.marks + batch * tl.cdiv(job.rows, job.mark_block) + rows // job.mark_block, 0, rows < job.rows)
            if mode == "fp16":
                tl.store(address(job.units, batch, rows, 0), power_of_two(exponent), rows < job.rows)


@triton.jit
def _mark(words: tl.tensor, misfit: tl.tensor, thin: tl.tensor) -> None:
    """Each has a byte of its own, so that no atomics are needed."""
    first = words.to(tl.pointer_type(tl.int8))
    tl.store(first, 1, misfit)
    tl.store(first + 1, 1, thin)


@triton.jit
def _settle(job: Preparation, index: tl.tensor, any_mark: tl.tensor, mode: tl.constexpr) -> None:
    batch, chunk, rows = _place(job, index)
    chunks = tl.arange(0, MAX_CHUNKS)[None, :]
    tops = tl.load(address(job.tops, batch, rows, chunks), (rows < job.rows) & (chunks < job.recorded), 0)
    if tl.max((tops >> 31 | tops) & 1) != 0:
        largest = tl.max(tops & _MAGNITUDE, 1, keep_dims=True)
        misfit, thin = tl.min(tops, 1, keep_dims=True) < 0, tl.max(tops & 1, 1, keep_dims=True) == 1
        if mode == "fp16":
            if tl.min(tops) < 0:
                exponent = _unit_exponent(largest, 15)
                top = _convert(job, batch, chunk, rows, exponent, mode, True)
                tl.store(address(job.units, batch, rows, 0), power_of_two(exponent), (rows < job.rows) & (chunk == 0))
                misfit, thin = top < 0, top & 1 == 1
            thin &= largest > 1  # a row of zeros makes the other's losses zero too
        marks = job.marks + batch * tl.cdiv(job.rows, job.mark_block) + rows // job.mark_block
        _mark(marks, misfit & (rows < job.rows), thin & (rows < job.rows))
        _mark(any_mark + rows * 0, misfit & (rows < job.rows), thin & (rows < job.rows))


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
