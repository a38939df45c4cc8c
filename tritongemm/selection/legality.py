"""Why a solution cannot run, known before anything compiles."""

from __future__ import annotations

from functools import lru_cache

from tritongemm.core import DType, ProblemType, Solution, Target
from tritongemm.core.arithmetic import MX, block_scales, instruction_k, math_type, step_scale_depths
from tritongemm.core.solution import KERNELS, PREPARATIONS
from tritongemm.core.tiling import (
    NARROW_DEPTH,
    SLAB,
    column_parts,
    consumer_rows,
    narrow_scale_steps,
    narrow_shares,
    portable_piece,
    store_width,
)

MAX_BLOCK = 512
MAX_BLOCK_K = 1024
MAX_SPLIT = 256
MAX_PIECES = 64
_BESIDE_WGMMA = 30  # the registers that ptxas needs beside one instruction's sums, which it cannot spill


@lru_cache(maxsize=1 << 16)
def rejection(kind: ProblemType, solution: Solution, target: Target) -> str | None:
    """The reason that `solution` cannot run problems of this type, or None. Sizes and alignment never matter."""
    reason = _malformed(solution, target) or _wrong_depth(kind, solution, target)
    checks = {"portable": _portable, "hopper": _hopper, "thin": _thin, "narrow": _narrow}
    reason = reason or checks[solution.kernel](kind, solution, target)
    if not reason and (needed := shared_bytes(kind, solution, target)) > target.shared_bytes:
        return f"needs {needed} bytes of shared memory, and {target.name} has {target.shared_bytes}"
    return reason


def operand_bits(kind: ProblemType, solution: Solution, target: Target) -> tuple[int, int]:
    """The bits that one element of a, and one of b, takes in the K loop's buffers."""
    if solution.uses_tma:
        bits = {"fp16": 16, "planes": 48}.get(solution.prepare) or math_type(kind, target).bits
        return bits, kind.b.bits if decodes_in_registers(kind, solution, target) else bits
    if target.is_amd:
        return (math_type(kind, target).bits,) * 2
    return kind.a.real.bits, kind.b.real.bits


def shared_bytes(kind: ProblemType, solution: Solution, target: Target) -> int:
    """The shared memory that the kernel asks for. For the portable kernel it is an estimate of the compiler's."""
    a_bits, b_bits = operand_bits(kind, solution, target)
    a, b = solution.block_m * solution.block_k * a_bits // 8, solution.block_n * solution.block_k * b_bits // 8
    if solution.kernel == "hopper":
        staging = solution.num_warps // 4 * 2 * SLAB * store_width(solution.tile[1], kind.out.bits) * kind.out.bits // 8
        return solution.num_stages * (a + b) + staging + 1024
    if solution.kernel == "thin":
        return 4 * solution.num_warps * solution.block_m * solution.block_n
    if solution.kernel == "narrow":
        scales = bool(block_scales(kind)) * narrow_scale_steps(solution) * solution.block_n * solution.block_k // 16
        sums = 4 * narrow_shares(solution) * solution.block_n * column_parts(solution.block_m)[0]
        return solution.num_stages * (a + b) + max(scales + 128 * solution.num_warps, sums) + 256
    if target.is_amd:
        buffers = solution.num_stages - (target.name != "gfx950")
        return buffers * (a + b) if solution.num_stages > 1 else max(a, b)
    return solution.num_stages * (a + b)


def _is_power_of_two(value: int) -> bool:
    return value > 0 and value & (value - 1) == 0


def _malformed(solution: Solution, target: Target) -> str | None:
    if solution.kernel not in KERNELS or solution.prepare not in PREPARATIONS:
        return f"there is no kernel {solution.kernel!r} with the preparation {solution.prepare!r}"
    least = 8 if solution.shares_k else 16
    deepest = MAX_BLOCK_K * (solution.num_warps if solution.kernel == "thin" else 1)  # each warp has a step of its own
    if any(side % least or not least <= side <= MAX_BLOCK for side in solution.tile):
        return f"a tile's sides must be multiples of {least}, up to {MAX_BLOCK}"
    if not _is_power_of_two(solution.block_k) or solution.block_k > deepest:
        return f"block_k must be a power of two, up to {deepest}"
    if not _is_power_of_two(solution.num_warps) or solution.num_warps * target.wave_size > 1024:
        return "num_warps must be a power of two, with at most 1024 threads"
    if not (1 <= solution.num_stages <= 16 and 1 <= solution.split_k <= MAX_SPLIT and 1 <= solution.group_m <= 1024):
        return f"num_stages must be 1 to 16, split_k 1 to {MAX_SPLIT}, and group_m 1 to 1024"
    if solution.mfma not in (0, *target.mfma_sides):
        return f"{target.name} has no {solution.mfma}x{solution.mfma} matrix instruction to choose"
    if solution.kpack not in ((1, 2) if target.mfma_sides and not target.microscaling else (1,)):
        return f"{target.name} has no kpack {solution.kpack}"
    if not 0 <= solution.waves_per_eu <= 8:
        return f"{target.name} has no waves_per_eu {solution.waves_per_eu}"
    return None


def least_block_k(kind: ProblemType, mfma: int, kpack: int, target: Target) -> int:
    """The shallowest K step that compiles to the matrix instruction, and sums correctly."""
    math = math_type(kind, target)
    if target.microscaling and math is DType.E4M3:
        # A step too shallow for the f8f6f4 instruction runs at half the rate. Only a smaller scale block is worth that.
        return min([64 if mfma == 32 else 128, *step_scale_depths(kind, target)])
    # Triton 3.6 fails on xf32 with a single instruction per step.
    return instruction_k(math, mfma, target) * kpack * (2 if target.mfma_sides and math is DType.TF32 else 1)


def _wrong_depth(kind: ProblemType, solution: Solution, target: Target) -> str | None:
    if solution.block_k < (least := least_block_k(kind, solution.mfma, solution.kpack, target)):
        return f"block_k is under the {least} that the matrix instruction needs"
    for depth in step_scale_depths(kind, target):
        if depth % solution.block_k:
            return f"block_k does not divide the scales' block of {depth}"
    return None


def _portable(kind: ProblemType, solution: Solution, target: Target) -> str | None:
    math = math_type(kind, target)
    if solution.prepare not in ("none", "planes") or solution.pingpong:
        return "only the Hopper kernel copies operands or plays ping-pong"
    if solution.prepare == "planes" and (math is not DType.FP32 or block_scales(kind) or solution.block_k < 16):
        return "planes serve fp32 with no block scales, and need a block_k of 16"
    if solution.swap and (kind.a.is_complex or kind.grouping):
        return "complex and grouped problems cannot swap their operands"
    if solution.mfma == 32 and math is DType.FP64:
        return "fp64 has no 32x32 matrix instruction"
    if solution.mfma and any(side % solution.mfma for side in solution.tile):
        return "the tile is no whole number of matrix instructions"
    if solution.waves_m:
        if not solution.mfma or solution.waves_m < 0 or solution.num_warps % solution.waves_m:
            return "a wave grid needs a matrix instruction, and must divide num_warps"
        waves_n = solution.num_warps // solution.waves_m
        if solution.block_m % (solution.waves_m * solution.mfma) or solution.block_n % (waves_n * solution.mfma):
            return "the wave grid does not divide the tile"
    area, (rows, columns) = solution.block_m * solution.block_n, portable_piece(solution)
    if area // (rows * columns) > MAX_PIECES:
        return f"the tile falls into more than {MAX_PIECES} accumulators"
    threads = solution.num_warps * target.wave_size
    registers = area * (2 if math is DType.FP64 else 1) // threads
    resident = max(threads, 4 * solution.waves_per_eu * target.wave_size)
    budget = min(256, target.register_bytes // 4 // resident)
    if registers > budget:
        return f"the sums alone take {registers} registers a thread"
    has_wgmma = target.is_hopper and rows >= SLAB and solution.num_warps >= 4
    has_wgmma = has_wgmma and (math not in (DType.FP32, DType.FP64) or solution.prepare == "planes")
    if has_wgmma and min(rows * columns // threads, columns // 2, 128) + _BESIDE_WGMMA > budget // 8 * 8:
        return f"one wgmma needs more than the {budget // 8 * 8} registers that a thread may have"
    if (solution.block_m + solution.block_n) * solution.block_k // threads > 1024:
        return "one K step loads more than 1024 elements a thread"
    return None


def realigns(kind: ProblemType, solution: Solution, target: Target) -> bool:
    """Whether the portable kernel reads a batch's misaligned rows in aligned chunks. A pipeline only slows that."""
    plain = kind.a is kind.b is math_type(kind, target) and not (kind.round_a or kind.round_b or block_scales(kind))
    unpipelined = solution.kernel == "portable" and solution.num_stages == 1
    return plain and kind.a.bits == 16 and unpipelined and not (kind.grouping or target.is_amd)


def _thin(kind: ProblemType, solution: Solution, target: Target) -> str | None:
    math, depth = math_type(kind, target), solution.block_k // solution.num_warps
    if not target.is_hopper:
        return f"the thin kernel does not run on {target.name}"
    if kind.grouping or kind.round_a or kind.round_b:
        return "the thin kernel neither rounds its operands nor takes groups"
    narrow = math in (DType.BF16, DType.FP16, DType.E4M3) and not kind.a.is_packed
    weights = not kind.b.is_packed or (kind.b is DType.E2M1 and kind.b_along_k and math is DType.BF16)
    if not ((narrow and weights) or kind.a is kind.b is DType.FP32):
        return f"the thin kernel does not multiply {kind.a} by {kind.b}"
    if block_scales(kind) and not _has_mx_weights(kind, target):
        return "the thin kernel takes no block scales but the weights' MX scales, in bf16"
    if solution.prepare != ("planes" if math is DType.FP32 else "none"):
        return f"the preparation {solution.prepare!r} does not serve {math}"
    if not solution.swap or solution.pingpong or solution.split_k > 1:
        return "the thin kernel swaps its operands, and has no split and no ping-pong"
    if solution.num_stages > (2 if kind.b.bits <= 8 and solution.block_k <= 4096 else 1):
        return "the thin kernel has one stage, or two for weights of at most 8 bits and a block_k of at most 4096"
    if solution.block_m not in (8, 16, 32) or solution.block_n not in (16, 32) or solution.num_warps > 16:
        return "a thin tile has 8, 16 or 32 rows, 16 or 32 columns, and at most 16 warps"
    if not 512 <= depth * kind.b.bits <= 4096:
        return "each warp must take 64 to 512 bytes of a row of the weights at a step"
    return None


def _narrow(kind: ProblemType, solution: Solution, target: Target) -> str | None:
    if not target.is_hopper:
        return f"the narrow kernel does not run on {target.name}"
    if not solution.swap or solution.pingpong or solution.prepare != "none":
        return "the narrow kernel swaps its operands, and has no ping-pong and no preparation"
    if solution.split_k > 1 and not _is_power_of_two(solution.block_m):
        return "the narrow kernel splits only tiles whose rows are a power of two"
    if kind.grouping or not (decodes_in_registers(kind, solution, target) and kind.a_along_k):
        return "the narrow kernel multiplies in 16 bits, on fp8, int8 or fp4 weights, all along K, with no groups"
    if block_scales(kind) and not _has_mx_weights(kind, target):
        return "the narrow kernel takes no block scales but the weights' MX scales, in bf16"
    if solution.block_m > 64 or solution.block_n not in (16, 32, 64, 128) or solution.num_stages < 2:
        return "a narrow tile has up to 64 rows, 16, 32, 64 or 128 columns, and two stages or more"
    shares = narrow_shares(solution)
    if solution.num_warps not in (4, 8) or not 2 <= shares <= solution.num_warps:
        return f"a narrow tile has 4 or 8 warps, and a block_k from {2 * NARROW_DEPTH} up to {NARROW_DEPTH} a warp"
    if solution.num_warps > shares * solution.block_n // 16:
        return f"each warp of a narrow tile needs 16 columns by {NARROW_DEPTH} of K"
    return None


def _has_mx_weights(kind: ProblemType, target: Target) -> bool:
    return block_scales(kind) == [kind.scale_b] == [MX] and math_type(kind, target) is DType.BF16


def decodes_in_registers(kind: ProblemType, solution: Solution, target: Target) -> bool:
    """Whether TMA reads narrow weights as they are stored. Of wgmma's operands, only the first can be so read."""
    narrow = kind.b.is_fp8 or kind.b is DType.INT8 or (kind.b is DType.E2M1 and kind.a is DType.BF16)
    simple = solution.swap and kind.b_along_k and not kind.round_b and not step_scale_depths(kind, target)
    one_accumulator = consumer_rows(solution) == SLAB and _is_power_of_two(solution.block_m)
    return narrow and simple and (one_accumulator or solution.kernel == "narrow") and math_type(kind, target).bits == 16


def promotes(kind: ProblemType, solution: Solution, target: Target) -> bool:
    """Whether the Hopper kernel adds each K step's sums to the total outside the tensor cores."""
    return (
        bool(step_scale_depths(kind, target)) or solution.prepare == "planes" or math_type(kind, target) is DType.E4M3
    )


def _hopper(kind: ProblemType, solution: Solution, target: Target) -> str | None:
    math = math_type(kind, target)
    if not target.is_hopper:
        return f"the Hopper kernel does not run on {target.name}"
    if math is DType.FP64 or kind.out.real.bits > 32 or kind.grouping == "list":
        return "the Hopper kernel has no fp64 or list form"
    if kind.a.is_complex and (solution.swap or solution.prepare != "planes"):
        return "a complex problem runs in planes, and cannot swap its operands"
    if solution.prepare not in {DType.FP32: ("planes",), DType.TF32: ("none", "align", "fp16")}.get(
        math, ("none", "align")
    ):
        return f"the preparation {solution.prepare!r} does not serve {math}"
    if kind.grouping and (solution.swap or solution.prepare != "none"):
        return "a grouped problem can neither swap nor prepare its operands"
    if solution.prepare in ("fp16", "planes") and block_scales(kind):
        return "prepared operands take no block scales"
    if solution.num_warps not in (4, 8) or (solution.pingpong and solution.num_warps != 8):
        return "the Hopper kernel has one or two warp groups, and ping-pong needs two"
    columns = solution.tile[1]
    if consumer_rows(solution) not in (64, 128, 192) or columns > 256:
        return "a warp group takes 64, 128 or 192 rows, and at most 256 columns"
    if not 2 <= solution.num_stages or not 32 <= solution.block_k <= (128 if math is DType.E4M3 else 256):
        return "the Hopper kernel needs two stages, and a block_k of 32 to 256 (128 for fp8, which promotes each step)"
    promoting = promotes(kind, solution, target)
    registers = consumer_rows(solution) * columns // 128 + promoting * column_parts(columns, promoting)[0] // 2
    return f"the sums alone take {registers} registers a thread" if registers > 192 else None
