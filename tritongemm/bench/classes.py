"""The benchmark's classes of problems. Each has shapes from real models, and a rule that draws others at random."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import cycle, islice

from tritongemm.core import DType, Epilogue, Problem, ProblemType, Scale
from tritongemm.core.arithmetic import MX
from tritongemm.core.dtypes import default_out_type

Side = Callable[[random.Random], int]
LAYOUTS = ("TN", "NN", "NT", "TT")


def _problem(kind: ProblemType, m: int, n: int, k: int, batch: int = 1) -> Problem:
    return Problem(kind, m, n, k, batch)


@dataclass(frozen=True)
class Class:
    name: str
    floor: float | None  # the least ratio that we hold ourselves to
    types: list[ProblemType]  # taken in turn
    sides: tuple[Side, ...]  # m, n, k and perhaps the batch
    real: tuple[tuple[int, ...], ...] = ()
    rival: ProblemType | None = None  # torch runs this type, where it has none like ours

    def real_problems(self) -> list[Problem]:
        return [_problem(kind, *size) for kind, size in zip(cycle(self.types), self.real)]

    def draw(self, count: int, seed: int) -> list[Problem]:
        chance = random.Random(f"{self.name} {seed}")
        return [_problem(kind, *(side(chance) for side in self.sides)) for kind in islice(cycle(self.types), count)]


def spread(least: int, most: int, multiple: int = 64) -> Side:
    """Uniform in the logarithm."""
    return lambda chance: multiple * round(math.exp(chance.uniform(math.log(least), math.log(most))) / multiple)


def any_up_to(most: int) -> Side:
    return lambda chance: chance.randint(16, most)


def odd(least: int, most: int) -> Side:
    return lambda chance: spread(least, most, 1)(chance) | 1


def kinds(a: DType, *layouts: str, b: DType | None = None, **options: object) -> list[ProblemType]:
    out = default_out_type(a, b or a)
    return [ProblemType(a, b or a, out, name[1] == "N", name[0] == "T", **options) for name in layouts]  # type: ignore[arg-type]


def f32x(*layouts: str) -> list[ProblemType]:
    return kinds(DType.FP32, *layouts, round_a=DType.TF32, round_b=DType.TF32)


def fused(activation: str) -> list[ProblemType]:
    return kinds(DType.BF16, "TN", epilogue=Epilogue(bias="n", bias_dtype=DType.BF16, activation=activation))


(LINEAR,), FP8 = kinds(DType.BF16, "TN"), kinds(DType.E4M3, "TN")
HALVES = [
    kind for pair in zip(kinds(DType.BF16, *LAYOUTS), kinds(DType.FP16, *LAYOUTS[::-1]), strict=True) for kind in pair
]
WEIGHT = (spread(1024, 28672, 128), spread(1024, 16384, 128))
DECODE, PREFILL = (spread(1, 64, 1), *WEIGHT), (spread(512, 8192, 16), *WEIGHT)
LARGE, FROM_2048, MIDDLE = ((spread(*ends),) * 3 for ends in ((4096, 8192), (2048, 8192), (512, 2048)))
WIDE = (spread(4096, 16384), spread(4096, 16384), spread(768, 2048))

# Llama 3 8B's and GPT-2's layers
CUBES = ((4096, 4096, 4096), (8192, 8192, 8192))
LLAMA_DECODE = ((1, 4096, 4096), (16, 6144, 4096), (64, 4096, 14336))
LLAMA_PREFILL = ((2048, 6144, 4096), (4096, 4096, 14336))
MLP = ((8192, 3072, 768), (8192, 8192, 1024))

SPEED = [
    Class("F32X NT", 2.0, f32x("NT"), LARGE, CUBES),
    Class("F32X TN, NN, TT", 1.45, f32x("TN", "NN", "TT"), LARGE, CUBES),
    Class("F32X small", 1.7, f32x("NT", "TN", "NN", "TT"), (any_up_to(256),) * 3, ((128, 128, 128),) * 2),
    Class("fp32", 2.3, kinds(DType.FP32, *LAYOUTS), FROM_2048, ((8192, 3072, 768), (4096, 4096, 4096))),
    Class("fp8 NT", 2.6, kinds(DType.E4M3, "NT"), FROM_2048, CUBES),
    Class("fp8 small and odd", 3.0, kinds(DType.E4M3, "NT"), (any_up_to(256),) * 3, ((111, 99, 64),)),
    Class("fp8 TN", 1.0, FP8, PREFILL, LLAMA_PREFILL),
    Class("bf16, fp16", 1.02, HALVES, (spread(256, 8192, 16), *(spread(1024, 16384),) * 2), (CUBES[0], *LLAMA_PREFILL)),
    Class("decode", 1.12, [LINEAR], DECODE, LLAMA_DECODE),
    Class(
        "odd sizes, 16-bit", 4.0, HALVES, (odd(1000, 8192), odd(1000, 32000), odd(1000, 8192)), ((4096, 50257, 768),)
    ),
    Class(
        "batched",
        1.5,
        kinds(DType.BF16, "NN", "TN"),
        (*(any_up_to(200),) * 3, spread(200, 1000, 1)),
        ((197, 64, 197, 384), (128, 128, 64, 768)),
    ),
    Class("bias + SiLU", 1.4, fused("silu"), WIDE, MLP),
]
FEATURES = [
    Class("row-scaled fp8", 1.0, [replace(FP8[0], scale_a=Scale(1), scale_b=Scale(1))], PREFILL, LLAMA_PREFILL),
    Class(
        "block-scaled fp8",
        1.0,
        [replace(FP8[0], scale_a=Scale(1, 128), scale_b=Scale(128, 128))],
        (*PREFILL[:2], spread(1024, 16384, 512)),
        LLAMA_PREFILL,
    ),
    Class("decode, fp8 weights", 1.7, [replace(LINEAR, b=DType.E4M3, scale_b=Scale(1))], DECODE, LLAMA_DECODE, LINEAR),
    Class("decode, MXFP4 weights", 2.5, [replace(LINEAR, b=DType.E2M1, scale_b=MX)], DECODE, LLAMA_DECODE, LINEAR),
    Class(
        "grouped",
        1.1,
        [replace(LINEAR, grouping="rows")],
        (spread(2048, 32768), spread(1024, 4096, 128), spread(1024, 4096, 128), spread(8, 64, 8)),
        ((8192, 14336, 4096, 8),),
    ),
    Class("int8", 1.2, kinds(DType.INT8, "TN"), PREFILL, LLAMA_PREFILL),
    Class("bias + GELU", 1.0, fused("gelu_tanh"), WIDE, MLP),
    Class("fp64", None, kinds(DType.FP64, "NN"), (spread(1024, 4096),) * 3),
    Class("complex64", None, kinds(DType.COMPLEX64, "NN"), (spread(512, 2048),) * 3),
]
BETWEEN = [
    Class("F32X 512-2048", 0.9, f32x(*LAYOUTS), MIDDLE),
    Class("fp32 512-2048", 0.9, kinds(DType.FP32, *LAYOUTS), MIDDLE),
    Class("M 64-256", 0.9, [LINEAR], (spread(64, 256, 1), *WEIGHT)),
    Class("tall K", 0.9, kinds(DType.BF16, "NT"), (spread(64, 1024), spread(64, 1024), spread(16384, 262144))),
    Class("tiny K", 0.9, [LINEAR], (spread(1024, 16384), spread(1024, 16384), spread(16, 256, 16))),
    Class("fp8 NN", 0.9, kinds(DType.E4M3, "NN"), (spread(1024, 8192),) * 3),
    Class("fp8 decode", 0.9, FP8, DECODE),
    Class("fp32 decode", 0.9, kinds(DType.FP32, "TN"), (spread(1, 64, 1), spread(768, 8192), spread(768, 8192))),
    Class("sides of 8", 0.9, [LINEAR], (spread(512, 8192, 8),) * 3),
]
GROUPS = {"main": SPEED, "features": FEATURES, "between": BETWEEN}
