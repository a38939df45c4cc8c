"""A solution's time in microseconds, from waves, bytes, occupancy and launches.

The busiest CU runs its share of the K steps. A step takes as long as the slowest of the matrix unit, the cache and a
load's latency, and memory bandwidth bounds the whole. Every quantity is an array over the solutions, so that one
problem's candidates are ranked in some tens of microseconds.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tritongemm.core import DType, Problem, ProblemType, Solution, Target
from tritongemm.core.arithmetic import math_type
from tritongemm.core.target import LINE_BYTES
from tritongemm.core.tiling import column_parts, consumer_rows
from tritongemm.selection.legality import decodes_in_registers, operand_bits, promotes, realigns
from tritongemm.selection.waves import LEAD_BYTES, resident_programs, worth_aligning

CALIBRATION = Path(__file__).with_name("calibration")
_TIE = 1e-3  # of two splits that deal K alike, the smaller wins


class Rates(NamedTuple):
    """What a GPU's data sheet does not say. Times are in microseconds."""

    launch: float = 1.7
    hopper_launch: float = 2.2
    thin_launch: float = 1.5
    narrow_launch: float = 2.0
    head_start: float = 0.25  # saved where half the CUs stay free, so that the next launch waits on CUs of its own
    matrix_share: float = 0.85  # of the peak rate
    portable_share: float = 0.7
    fma_share: float = 0.3
    step: float = 0.01  # the barriers of a portable step
    promotion: float = 0.05  # for a step
    wgmma_part: float = 12.0  # each wgmma reads its slab again, which takes as long as this many columns
    decoding: float = 1e-5  # for a weight
    thin_weight: float = 2e-5  # to load, decode and multiply one
    thin_latency: float = 0.8
    narrow_weight: float = 1.6e-5
    narrow_row: float = 4e-7  # more for each weight, with each row of the tile
    narrow_latency: float = 0.55
    prefetched: float = 0.3  # the share of those latencies which a prefetch saves
    clumping: float = 0.3  # the tiles that the busiest CU gets on top, where programs start early and it has room
    thin_bytes: float = 5e4  # `cache_bytes` for the thin kernel's loads
    cache_bytes: float = 1e5  # that one CU reads in a microsecond
    straddle_16: float = 1.8  # how much slower TMA is when rows start on multiples of only 16, 32 or 64 bytes
    straddle_32: float = 1.3
    straddle_64: float = 1.1
    short_run: float = 0.1  # how much of the rest of a cache line is paid for when a load takes only a part
    word_load: float = 4e-5  # for an element that is loaded by itself, or 4 bytes at a time
    element_load: float = 8e-5
    realigned_load: float = 4e-5
    latency: float = 0.7
    unpipelined: float = 0.6
    crowding: float = 0.15  # a partial wave runs faster by this share of its emptiness
    rereading: float = 0.05  # a byte that comes from the cache loads the memory system like this share of one
    memory_share: float = 0.9
    store_byte: float = 2e-5
    unaligned_store: float = 2.5
    activation: float = 5e-5  # for an output
    hidden: float = 0.2  # the share of the epilogue that stays visible behind another tile's K loop
    hidden_activation: float = 0.2
    spilling: float = 0.7  # the same beside 192 registers of sums
    tile: float = 0.3
    split: float = 1.5
    narrow_split: float = 1.2
    split_byte: float = 2e-5
    pingpong_byte: float = 2e-5  # there one warp group hands in all of a tile, and no K loop hides that
    crossing_byte: float = 0.0  # chiplets share no cache, so there each part's sums also travel through memory
    copy_launch: float = 2.0
    guard_launches: float = 6.0
    copy_share: float = 0.9


class Factors(NamedTuple):
    """By how much one kernel's measured times differ from what the rates give."""

    step: Any = 1.0
    tile: Any = 1.0
    launch: Any = 1.0
    latency: Any = 1.0
    memory: Any = 1.0


class Calibration(NamedTuple):
    rates: Rates
    kernels: dict[str, list[float]]  # each one's Factors, by `kernel_name`


@cache
def calibration_of(target: Target) -> Calibration:
    """Each vendor's GPUs borrow the rates of the one that was fitted."""
    name = "gfx942" if target.is_amd else "sm_90"
    data = json.loads((CALIBRATION / f"{name}.json").read_text())
    return Calibration(Rates(**data["rates"]), data["kernels"] if name == target.name else {})


def kernel_name(kind: ProblemType, solution: Solution, target: Target) -> str:
    math = math_type(kind, target)
    decodes = solution.kernel == "thin" or (solution.uses_tma and decodes_in_registers(kind, solution, target))
    decoded = f" from {kind.b.bits}" if decodes else ""
    scaled = " scaled" if math is DType.E4M3 and kind.scale_b and kind.scale_b.k else ""
    plain = replace(solution, split_k=1, group_m=8, prepare="none" if solution.prepare == "align" else solution.prepare)
    return f"{'16-bit' if math.bits == 16 else math}{decoded}{scaled}: {plain}"


class Kernels(NamedTuple):
    """The facts of some solutions that no size changes."""

    block_m: Any
    block_n: Any
    block_k: Any
    split: Any
    tail_only: Any  # 1 where only the last wave is split
    hopper: Any  # 1 or 0
    thin: Any
    narrow: Any
    tma: Any
    realigns: Any
    resident: Any
    depth: Any  # steps whose loads are in flight
    peak_step: Any  # a step's time at the peak rate
    unit: Any  # 0: Hopper's tensor cores, 1: the portable kernel's, 2: FMA
    promotions: Any
    parts_per_column: Any
    decoded: Any
    a_bytes: Any  # of one row's step
    b_bytes: Any
    overlaps: Any  # 1 where another tile's K loop hides the epilogue
    pingpong: Any
    tight: Any  # 1 where the sums leave few registers
    a_copied: Any  # 1 where the operand is copied whatever its alignment
    b_copied: Any
    aligns: Any  # 1 where an operand whose rows straddle cache lines is copied, if that is worth it
    guarded: Any
    factors: Factors


def _facts(kind: ProblemType, solution: Solution, target: Target, calibration: Calibration) -> list[Any]:
    math, hopper = math_type(kind, target), solution.kernel == "hopper"
    rate_type = DType.BF16 if solution.prepare in ("fp16", "planes") else math
    flops = 2 * solution.block_m * solution.block_n * solution.block_k * (6 if solution.prepare == "planes" else 1)
    promoting = hopper and promotes(kind, solution, target)
    parts = len(column_parts(solution.tile[1], promoting or math.is_integer)) * hopper
    tma = solution.uses_tma
    decoded = tma and decodes_in_registers(kind, solution, target)
    guarded, bits = hopper and solution.prepare in ("fp16", "planes"), operand_bits(kind, solution, target)
    stored = {DType.TF32: (DType.FP32,), DType.E4M3: target.fp8}.get(math, (math,))
    a_copied = kind.a not in stored or (not kind.a_along_k and math.bits != 16)
    b_copied = not decoded and (kind.b not in stored or (not kind.b_along_k and math.bits != 16))
    resident = resident_programs(kind, solution, target)
    return [
        *(solution.block_m, solution.block_n, solution.block_k, solution.split_k, tma or solution.stream_k),
        *(
            hopper,
            solution.kernel == "thin",
            solution.kernel == "narrow",
            tma,
            realigns(kind, solution, target),
            resident,
        ),
        *(max(solution.num_stages - 1, 0.5), flops * target.cus / target.tflops[rate_type] / 1e6),
        0 if hopper else 2 if rate_type is DType.FP32 and not target.mfma_sides else 1,
        *(promoting, parts / solution.tile[1], decoded * solution.block_n * solution.block_k),
        *(solution.block_k * width / 8 for width in (bits if tma else (kind.a.real.bits, kind.b.real.bits))),
        *(solution.pingpong or resident > 1, solution.pingpong),
        hopper and consumer_rows(solution) * solution.tile[1] >= 128 * 192,
        *(tma and (guarded or copied) for copied in (a_copied, b_copied)),
        *(solution.prepare == "align", guarded),
        *Factors(*calibration.kernels.get(kernel_name(kind, solution, target), ())),
    ]


def kernels_of(kind: ProblemType, solutions: Sequence[Solution], target: Target) -> Kernels:
    calibration = calibration_of(target)
    columns = np.array([_facts(kind, solution, target, calibration) for solution in solutions], float).T.copy()
    facts = len(Kernels._fields) - 1
    return Kernels(*columns[:facts], Factors(*columns[facts:]))  # type: ignore[call-arg]


class Traits(NamedTuple):
    """What the terms need to know of a problem, beside its type."""

    alignments: tuple[int, ...]
    worth_aligning: tuple[bool, bool]


def traits_of(problem: Problem) -> Traits:
    return Traits(problem.alignments, (worth_aligning(problem.m, problem.n), worth_aligning(problem.n, problem.m)))


class _Feed(NamedTuple):
    """What it takes to bring in one operand."""

    row: Any  # a step's time to fetch one row
    issue: Any  # a step's time to issue narrow loads
    copy: Any  # the time to prepare one element


class Terms(NamedTuple):
    """The parts of the estimate that depend on the type and the traits, but on no size."""

    kernels: Kernels
    busy: Any  # the fourth power of a step's time in the matrix unit, and to issue its loads
    a: _Feed
    b: _Feed
    wait: Any  # a step's latency, with one program on the CU
    spared: Any  # the part of that which a prefetch saves
    clump: Any
    least_tail: Any  # 1 where K's last step costs a whole one; 0 for the thin kernel, whose idle warps skip it
    byte: Any  # to move one through memory
    a_reread: Any  # for memory, when the cache serves a step of one row
    b_reread: Any
    shown: Any  # the part of an epilogue that counts for each tile but the last
    meeting: Any  # for the parts of a split tile to hand in their sums
    part: Any  # to add one of them
    fixed: Any  # the launches and the last tile's epilogue
    early: Any  # the same with a head start
    copies: bool  # whether any solution copies an operand


def _feed(kind: ProblemType, is_b: bool, traits: Traits, k: Kernels, rates: Rates, target: Target) -> _Feed:
    dtype, along_k = (kind.b, kind.b_along_k) if is_b else (kind.a, kind.a_along_k)
    side, row_bytes, always = (k.block_n, k.b_bytes, k.b_copied) if is_b else (k.block_m, k.a_bytes, k.a_copied)
    alignment = traits.alignments[is_b]
    least = k.tma * np.where(k.aligns * traits.worth_aligning[is_b], LINE_BYTES, 16)
    copied = np.maximum(always, alignment < least)
    straddle = {16: rates.straddle_16, 32: rates.straddle_32, 64: rates.straddle_64}.get(alignment, 1.0)
    straddle = 1 + (straddle - 1) * (1 - copied)
    if not along_k:  # a tile such as 160 wide starts in the middle of a line
        straddle = np.maximum(straddle, np.where(side * row_bytes / k.block_k % LINE_BYTES, rates.straddle_64, 1))
    run_bytes = row_bytes if along_k else side * row_bytes / k.block_k
    straddle = straddle * (1 + rates.short_run * (1 - k.tma) * np.maximum(LINE_BYTES / run_bytes - 1, 0))
    per_element: Any = 0 if alignment >= 16 else rates.word_load if alignment >= 4 else rates.element_load
    if alignment < 4:
        per_element = np.where(k.realigns, rates.realigned_load, per_element)
    return _Feed(
        row_bytes / np.where(k.thin, rates.thin_bytes, rates.cache_bytes) * straddle * k.factors.step,
        (1 - k.tma) * side * k.block_k * per_element * k.factors.step,
        copied * (dtype.bits / 8 + row_bytes / k.block_k) / (rates.copy_share * target.memory_tbps * 1e6),
    )


def terms_of(kind: ProblemType, traits: Traits, kernels: Kernels, rates: Rates, target: Target) -> Terms:
    k, portable, area = kernels, 1 - kernels.tma, kernels.block_m * kernels.block_n
    a, b = (_feed(kind, is_b, traits, k, rates, target) for is_b in (False, True))
    share = np.array([rates.matrix_share, rates.portable_share, rates.fma_share])[k.unit.astype(int)]
    matrix = k.peak_step / share * (1 + rates.wgmma_part * k.parts_per_column)
    matrix += rates.promotion * k.promotions + rates.decoding * k.decoded + rates.step * portable
    weight = k.thin * rates.thin_weight + k.narrow * (rates.narrow_weight + rates.narrow_row * k.block_m)
    few_rows = k.thin + k.narrow
    matrix = np.where(few_rows, weight * k.block_n * k.block_k, matrix)
    wait = np.where(portable * (min(traits.alignments[:2]) < 4), rates.unpipelined, rates.latency / k.depth)
    wait = np.where(few_rows, k.thin * rates.thin_latency + k.narrow * rates.narrow_latency, wait) * k.factors.latency
    out_bytes = area * kind.out.bits / 8 * (1 + kind.epilogue.c)
    stores = (
        rates.tile + out_bytes * rates.store_byte * (1 if traits.alignments[2] >= 16 else rates.unaligned_store)
    ) * k.factors.tile
    activation = area * rates.activation * bool(kind.epilogue.activation)
    hidden = stores * rates.hidden + activation * np.where(k.tight, rates.spilling, rates.hidden_activation)
    start = np.select(
        [k.hopper > 0, k.thin > 0, k.narrow > 0],
        [rates.hopper_launch, rates.thin_launch, rates.narrow_launch],
        rates.launch,
    )
    start = start * k.factors.launch + rates.guard_launches * k.guarded
    byte = k.factors.memory / (rates.memory_share * target.memory_tbps * 1e6)
    fixed = start + rates.copy_launch * (a.copy + b.copy > 0) + stores + activation + _TIE * k.split
    meeting = np.where(k.narrow, rates.narrow_split, rates.split)
    return Terms(
        kernels=k,
        busy=_fourth(matrix * k.factors.step + a.issue + b.issue),
        a=a,
        b=b,
        wait=wait,
        spared=wait * few_rows * rates.prefetched,
        clump=few_rows * rates.clumping,
        least_tail=1 - k.thin,
        byte=byte,
        a_reread=rates.rereading * byte * k.a_bytes,
        b_reread=rates.rereading * byte * k.b_bytes,
        shown=np.where(k.overlaps, hidden, stores + activation),
        meeting=meeting + 4 * area * (rates.crossing_byte + k.pingpong * rates.pingpong_byte),
        part=4 * area * rates.split_byte,
        fixed=fixed,
        early=fixed - rates.head_start * k.hopper,
        copies=bool(a.copy.any() or b.copy.any()),
    )


def _fourth(x: Any) -> Any:
    x = x * x
    return x * x


def _root(fourths: Any) -> Any:
    """Of a sum of fourth powers: near the largest time, and over it where others are close, as none overlap fully."""
    return np.sqrt(np.sqrt(fourths))


def times_us(problem: Problem, terms: Terms, rates: Rates, target: Target) -> Any:
    """This follows `waves.divide`. Groups count as a batch of their mean size.

    Each array operation costs about half a microsecond, whatever it does, so scalars are multiplied out first.
    """
    k, width = terms.kernels, 2 if problem.type.a.is_complex else 1
    m, n, depth, batch = max(problem.m, 1), max(problem.n, 1) * width, max(problem.k, 1) * width, max(problem.batch, 1)
    if problem.type.grouping:
        m = max(1, problem.flops // (2 * n * depth * batch))
    rows, columns, moved = np.array(float(m)), np.array(float(n)), float(max(problem.bytes, 1))
    down, across = np.ceil(rows / k.block_m), np.ceil(columns / k.block_n)
    steps = np.ceil(filled := float(depth) / k.block_k)
    share = down * across * float(batch) / float(target.cus)  # the tiles of one CU
    part_steps = np.ceil(steps / k.split)
    split = np.ceil(steps / part_steps)
    whole = np.where(part_steps < steps, np.floor(share) * k.tail_only, share)  # in waves
    whole_waves, part_waves = np.ceil(whole), np.ceil((share - whole) * split - 1e-9)
    waves = whole_waves + part_waves
    busiest = whole_waves * steps + part_waves * part_steps
    clump = terms.clump * part_steps * ((waves > 1) & (waves < k.resident))
    run = (busiest - rates.crowding * (busiest - share * steps) + clump) * np.maximum(filled / steps, terms.least_tail)
    in_turn = np.ceil(waves / k.resident) * part_steps + np.ceil(whole_waves / k.resident) * (steps - part_steps)

    step = terms.busy + _fourth(rows / down * terms.a.row + columns / across * terms.b.row)
    wait = terms.wait - min(LEAD_BYTES / moved, 1.0) * terms.spared
    loop = _root(_fourth(run) * step + _fourth(in_turn * wait))
    a_rows, b_rows = float(batch * m), float(batch * n)
    memory = moved * terms.byte + steps * (a_rows * across * terms.a_reread + b_rows * down * terms.b_reread)
    start = np.where(share * split <= 0.5, terms.early, terms.fixed)
    if terms.copies:
        start += a_rows * depth * terms.a.copy + b_rows * depth * terms.b.copy
    meetings = part_waves * (terms.meeting + terms.part * split)
    return start + _root(_fourth(loop + waves * terms.shown - terms.shown) + _fourth(memory)) + meetings


def estimate_us(problem: Problem, solutions: Sequence[Solution], target: Target) -> list[float]:
    if not solutions:
        return []
    rates, kernels = calibration_of(target).rates, kernels_of(problem.type, solutions, target)
    return times_us(problem, terms_of(problem.type, traits_of(problem), kernels, rates, target), rates, target).tolist()
