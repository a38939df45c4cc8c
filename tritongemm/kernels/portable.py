"""The GEMM for any GPU, type, stride and size. The interpreter runs it too."""

import triton
import triton.language as tl

from tritongemm.kernels.epilogue import finish
from tritongemm.kernels.memory import address, load, load_bits, load_operand, store
from tritongemm.kernels.numbers import all_finite, convert
from tritongemm.kernels.overlap import await_inputs, prefetch_lines, release_next
from tritongemm.kernels.parameters import MARKED, Config, Epilogue, Guard, Operand, Partials, Schedule, given
from tritongemm.kernels.planes import multiply_planes
from tritongemm.kernels.realign import load_realigned
from tritongemm.kernels.schedule import Work, chiplet_order, is_marked, locate
from tritongemm.kernels.split import meet

SHORT_LOOP = tl.constexpr(8)  # a kernel with so few K steps ends before a later release could start the next one
_NARROW_DEPTH = tl.constexpr(32)  # the deepest step of element-wide loads that the registers hold


@triton.jit
def _load_packed(
    operand: Operand, work: Work, rows: tl.tensor, m: tl.tensor, start: tl.tensor, config: Config
) -> tl.tuple:
    """One K step of an operand as tl.dot_scaled takes it: fp4 two to a byte, and a scale's byte per 32."""
    if not given(operand.view.packed_axis):
        x = load_bits(operand.view, work.batch, rows, start + tl.arange(0, config.block_k)[None, :], m, work.k)
    else:
        pairs = start // 2 + tl.arange(0, config.block_k // 2)[None, :]
        if operand.view.packed_axis == 2:
            x = tl.load(address(operand.view, work.batch, rows, pairs), (rows < m) & (pairs < work.k // 2), 0)
        else:
            low = load_bits(operand.view, work.batch, rows, 2 * pairs, m, work.k)
            x = (low | load_bits(operand.view, work.batch, rows, 2 * pairs + 1, m, work.k) << 4).to(tl.uint8)
    if not given(operand.scale):
        loaded = (x,)
    else:
        blocks = start // 32 + tl.arange(0, config.block_k // 32)[None, :]
        inside = (rows < m) & (blocks < tl.cdiv(work.k, 32))
        loaded = (x, tl.load(address(operand.scale, work.batch, rows, blocks), inside, 0))
    return loaded


@triton.jit
def _load_step(
    operand: Operand, work: Work, row: tl.tensor, m: tl.tensor, start: tl.tensor, height: tl.constexpr,
    depth: tl.constexpr, realign: tl.constexpr, config: Config,
) -> tl.tuple:  # fmt: skip
    """One K step of some rows of an operand, followed by its scale if the product needs one."""
    rows = (row + tl.arange(0, height))[:, None]
    if given(config.scaled_dot):
        loaded = _load_packed(operand, work, rows, m, start, config)
    else:
        if given(realign):
            x = load_realigned(operand.view, work.batch, row, m, start, work.k, height, depth, realign)
        else:
            x = load_operand(operand, work.batch, rows, start + tl.arange(0, depth)[None, :], m, work.k)
        if given(config.math) and x.dtype != config.math:
            x = convert(x, config.math)
        if not given(operand.step_scale):
            loaded = (x,)
        else:
            first = start + tl.arange(0, 1)[None, :]
            loaded = (x, load(operand.step_scale, work.batch, rows, first, m, work.k).to(config.sums))
    return loaded


@triton.jit
def _multiply(a: tl.tuple, b: tl.tuple, sums: tl.tensor, config: Config) -> tl.tensor:
    if given(config.scaled_dot):
        a_format: tl.constexpr = config.scaled_dot[0]
        b_format: tl.constexpr = config.scaled_dot[1]
        sums = tl.dot_scaled(
            a[0], a[1] if len(a) > 1 else None, a_format, b[0].T, b[1] if len(b) > 1 else None, b_format, sums
        )
    else:
        total = tl.full(sums.shape, 0, config.sums) if config.promote else sums
        total = tl.dot(
            a[0], b[0].T, total, config.precision, max_num_imprecise_acc=config.imprecise, out_dtype=config.sums
        )
        if config.promote:
            scale = a[1] if len(a) > 1 else 1.0
            if len(b) > 1:
                scale *= b[1].T
            total = tl.fma(total, scale, sums)  # the compiler would fold a plain sum back into the dot
        sums = total
    return sums


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, sums: tl.tensor) -> tl.tensor:
    return tl.dot(a, b.T, sums, "ieee")


@triton.jit
def _sum_tile(a: Operand, b: Operand, work: Work, quickly: tl.constexpr, config: Config) -> tl.tuple:
    """The K loop. Returns the sums of each piece, row by row. Only `quickly` does it use planes or realign."""
    down: tl.constexpr = config.block_m // config.piece_m
    across: tl.constexpr = config.block_n // config.piece_n
    realigns: tl.constexpr = given(config.realign_a) or given(config.realign_b)
    depth: tl.constexpr = min(_NARROW_DEPTH, config.block_k) if realigns and not quickly else config.block_k
    sums = ()
    for _ in tl.static_range(down * across):
        sums += (tl.full((config.piece_m, config.piece_n), 0, config.sums),)
    for step in range(work.steps * (config.block_k // depth)):
        start, a_pieces, b_pieces, totals = work.first_step * config.block_k + step * depth, (), (), ()
        for i in tl.static_range(down):
            row = work.row + i * config.piece_m
            a_pieces += (
                _load_step(
                    a, work, row, work.m, start, config.piece_m, depth, config.realign_a if quickly else None, config
                ),
            )
        for j in tl.static_range(across):
            row = work.column + j * config.piece_n
            b_pieces += (
                _load_step(
                    b, work, row, work.n, start, config.piece_n, depth, config.realign_b if quickly else None, config
                ),
            )
        for piece in tl.static_range(len(sums)):
            left, right = a_pieces[piece // across], b_pieces[piece % across]
            if quickly and given(config.plane_type):
                totals += (multiply_planes(left[0], right[0], sums[piece], config.plane_type, _dot),)
            else:
                totals += (_multiply(left, right, sums[piece], config),)
        sums = totals
    return sums


@triton.jit
def _compute(
    a: Operand, b: Operand, epilogue: Epilogue, schedule: Schedule, partials: Partials, work: Work, config: Config
) -> None:
    across: tl.constexpr = config.block_n // config.piece_n
    if (given(config.realign_a) or given(config.realign_b)) and (work.batch == 0) | (work.batch == schedule.batch - 1):
        sums = _sum_tile(a, b, work, False, config)
    else:
        sums = _sum_tile(a, b, work, True, config)
    if given(config.plane_type):
        if not all_finite(sums):
            sums = _sum_tile(a, b, work, False, config)
    release_next(config.dependent)

    is_last, rows, columns = work.live, tl.arange(0, config.piece_m)[:, None], tl.arange(0, config.piece_n)[None, :]
    if given(partials):
        if work.slot >= 0:
            is_last, sums = meet(sums, rows, columns, partials, schedule, work, 0, 1, config)
    if is_last:
        for piece in tl.static_range(len(sums)):
            out_rows = work.row + piece // across * config.piece_m + rows
            out_columns = work.column + piece % across * config.piece_n + columns
            values = finish(sums[piece], out_rows, out_columns, work, epilogue)
            store(epilogue.out, values, work.batch, out_rows, out_columns, work.m, work.n)


@triton.jit
def portable_gemm(
    a: Operand, b: Operand, epilogue: Epilogue, schedule: Schedule, partials: Partials, config: Config
) -> None:
    """One program for each unit of work."""
    unit = tl.program_id(0)
    if config.chiplets > 1:
        unit = chiplet_order(unit, schedule.units, config.chiplets)
    if given(config.realign_a) or given(config.realign_b):
        unit = tl.where(unit % 2 == 0, unit // 2, schedule.units - 1 - unit // 2)  # the slow ends of the batch go first
    # Where it reads no memory, finding the tile overlaps the last kernel's end.
    await_inputs(config.dependent and given(config.grouping))
    work, _ = locate(schedule, unit, (0, 0), config)
    if given(config.prefetch_a) and schedule.units <= config.prefetch_units:
        prefetch_lines(a.view, work, work.row, work.m, config.prefetch_a, config)
        prefetch_lines(b.view, work, work.column, work.n, config.prefetch_b, config)
    await_inputs(config.dependent and not given(config.grouping))
    if work.steps <= SHORT_LOOP:
        release_next(config.dependent)
    if not given(config.grouping) or work.live:
        _compute(a, b, epilogue, schedule, partials, work, config)


@triton.jit
def marked_gemm(a: Operand, b: Operand, epilogue: Epilogue, schedule: Schedule, guard: Guard, config: Config) -> None:
    """Compute the tiles that a guarded kernel left out. Usually there are none."""
    await_inputs(config.dependent)
    release_next(config.dependent)
    if tl.load(guard.any) == MARKED:
        for unit in range(tl.program_id(0), schedule.units, tl.num_programs(0)):
            work, _ = locate(schedule, unit, (0, 0), config)
            if is_marked(guard, work):
                _compute(a, b, epilogue, schedule, None, work, config)
