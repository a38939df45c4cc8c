"""The GEMM for any GPU, type, stride and size. The interpreter runs it too."""

import triton
import triton.language as tl

from tritongemm.kernels.epilogue import finish
from tritongemm.kernels.memory import address, load, load_bits, load_operand, store
from tritongemm.kernels.numbers import all_finite, as_planes, convert
from tritongemm.kernels.overlap import await_inputs, prefetch_lines, release_next
from tritongemm.kernels.parameters import MARKED, Config, Epilogue, Guard, Operand, Partials, Schedule, given
from tritongemm.kernels.schedule import Work, chiplet_order, is_marked, locate
from tritongemm.kernels.split import meet

SHORT_LOOP = tl.constexpr(8)  # a kernel with so few K steps ends before a later release could start the next one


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
    operand: Operand, work: Work, rows: tl.tensor, m: tl.tensor, start: tl.tensor, is_b: tl.constexpr, config: Config
) -> tl.tuple:
    """One K step of some rows of an operand, followed by its scale if the product needs one."""
    ks = start + tl.arange(0, config.block_k)[None, :]
    if given(config.scaled_dot):
        loaded = _load_packed(operand, work, rows, m, start, config)
    else:
        if is_b and operand.view.dtype.is_complex:
            # A complex product is a real one in which each element of b is the block [[re, im], [-im, re]].
            x = load_operand(operand, work.batch, rows >> 1, ks ^ rows & 1, m >> 1, work.k)
            x = tl.where(~rows & ks & 1 == 1, -x, x)
        else:
            x = load_operand(operand, work.batch, rows, ks, m, work.k)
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
def _multiply_planes(a: tl.tensor, b: tl.tensor, sums: tl.tensor, config: Config) -> tl.tensor:
    """fp32 as six products of bf16 planes, smallest first. A value that the planes do not hold makes the sums NaN."""
    a_planes, a_fits = as_planes(a, config.plane_type)
    b_planes, b_fits = as_planes(b, config.plane_type)
    a_planes = (a_planes[0], a_planes[1], tl.where(a_fits, a_planes[2], float("nan")))
    b_planes = (b_planes[0], b_planes[1], tl.where(b_fits, b_planes[2], float("nan")))
    total = tl.full(sums.shape, 0, config.sums)
    for order in tl.static_range(2, -1, -1):
        for plane in tl.static_range(order + 1):
            total = tl.dot(a_planes[plane], b_planes[order - plane].T, total, "ieee")
    return tl.fma(total, 1.0, sums)


@triton.jit
def _sum_tile(
    a: Operand, b: Operand, work: Work, rows: tl.tuple, columns: tl.tuple, in_planes: tl.constexpr, config: Config
) -> tl.tuple:
    """The K loop. Returns the sums of each piece, row by row."""
    across: tl.constexpr = len(columns)
    sums = ()
    for _ in tl.static_range(len(rows) * across):
        sums += (tl.full((config.piece_m, config.piece_n), 0, config.sums),)
    for step in range(work.steps):
        start = (work.first_step + step) * config.block_k
        a_pieces = [_load_step(a, work, a_rows[:, None], work.m, start, False, config) for a_rows in rows]
        b_pieces = [_load_step(b, work, b_rows[:, None], work.n, start, True, config) for b_rows in columns]
        totals = ()
        for piece in tl.static_range(len(sums)):
            left, right = a_pieces[piece // across], b_pieces[piece % across]
            if in_planes:
                totals += (_multiply_planes(left[0], right[0], sums[piece], config),)
            else:
                totals += (_multiply(left, right, sums[piece], config),)
        sums = totals
    return sums


@triton.jit
def _compute(
    a: Operand, b: Operand, epilogue: Epilogue, schedule: Schedule, partials: Partials, work: Work, config: Config
) -> None:
    down: tl.constexpr = config.block_m // config.piece_m
    across: tl.constexpr = config.block_n // config.piece_n
    piece_rows, piece_columns = tl.arange(0, config.piece_m), tl.arange(0, config.piece_n)
    rows, columns = (), ()
    for i in tl.static_range(down):
        rows += (work.row + i * config.piece_m + piece_rows,)
    for j in tl.static_range(across):
        columns += (work.column + j * config.piece_n + piece_columns,)

    sums = _sum_tile(a, b, work, rows, columns, given(config.plane_type), config)
    if given(config.plane_type):
        if not all_finite(sums):
            sums = _sum_tile(a, b, work, rows, columns, False, config)
    release_next(config.dependent)

    is_last = work.live
    if given(partials):
        if work.slot >= 0:
            is_last, sums = meet(
                sums, piece_rows[:, None], piece_columns[None, :], partials, schedule, work, 0, 1, config
            )
    if is_last:
        for piece in tl.static_range(down * across):
            out_rows, out_columns = rows[piece // across][:, None], columns[piece % across][None, :]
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
