"""Which type a target multiplies a problem in, and how its block scales are applied."""

from __future__ import annotations

from functools import cache

from tritongemm.core.dtypes import DType
from tritongemm.core.problem import Problem, ProblemType, Scale
from tritongemm.core.target import Target

MX = Scale(1, 32, DType.E8M0)


def block_scales(kind: ProblemType) -> list[Scale]:
    """The operands' scales that vary along K."""
    return [scale for scale in (kind.scale_a, kind.scale_b) if scale and scale.k]


def is_microscaled(kind: ProblemType, target: Target) -> bool:
    """Whether the target's f8f6f4 instruction takes both operands as they are stored, with their MX scales."""
    return (
        target.microscaling
        and not (kind.round_a or kind.round_b)
        and {kind.a, kind.b} <= {DType.E4M3, DType.E5M2, DType.E2M1}
        and all(scale == MX for scale in block_scales(kind))
        and (DType.E2M1 in (kind.a, kind.b) or MX in (kind.scale_a, kind.scale_b))
    )


@cache
def math_type(kind: ProblemType, target: Target) -> DType:
    """The type that holds both operands exactly. E4M3 stands for any pair that the fp8 instructions take."""
    pair = {(kind.round_a or kind.a).real, (kind.round_b or kind.b).real}
    if DType.FP64 in pair:
        return DType.FP64
    if DType.FP32 in pair:
        return DType.FP32
    if DType.TF32 in pair or pair == {DType.FP16, DType.BF16}:
        return DType.TF32 if DType.TF32 in target.tflops else DType.FP32
    if DType.FP16 in pair:
        return DType.FP16
    if is_microscaled(kind, target):
        return DType.E4M3
    blocks = block_scales(kind)
    if pair == {DType.INT8} and not blocks:
        return DType.INT8
    stored_so = not (kind.round_a or kind.round_b) and all(s.dtype is not DType.E8M0 and s.k >= 32 for s in blocks)
    if target.is_amd and not target.mfma_sides and len(pair) > 1:
        return DType.BF16  # Triton 3.6 cannot compile a mixed fp8 pair for RDNA
    if pair <= set(target.fp8) and DType.E4M3 in target.tflops and stored_so:
        return DType.E4M3
    return DType.BF16


def roofline_us(problem: Problem, target: Target) -> float:
    """The least time in the type asked for. A solution that multiplies in a faster type can beat it."""
    rate = target.tflops.get(math_type(problem.type, target)) or min(target.tflops.values())
    return max(problem.flops / rate, problem.bytes / target.memory_tbps) / 1e6


def scales_partial_sums(scale: Scale | None, kind: ProblemType, target: Target) -> bool:
    """Whether a scale multiplies each K step's sums. The other block scales are exact to apply to the operand."""
    if scale is None or not scale.k or is_microscaled(kind, target):
        return False
    return scale.dtype is not DType.E8M0 or math_type(kind, target) not in (DType.BF16, DType.FP32, DType.TF32)


def step_scale_depths(kind: ProblemType, target: Target) -> list[int]:
    """The K of each scale block that multiplies a K step's sums, and that a step must therefore not cross."""
    return [scale.k for scale in block_scales(kind) if scales_partial_sums(scale, kind, target)]


def instruction_k(math: DType, side: int, target: Target) -> int:
    """The K of one matrix instruction whose tile is `side` by `side`; 0 stands for the deepest."""
    if not target.mfma_sides:
        return max(16, 256 // math.bits)
    depth = 4 if math in (DType.FP32, DType.FP64) else 16 if target.name == "gfx90a" else 256 // math.bits
    return depth // 2 if side == 32 else depth
