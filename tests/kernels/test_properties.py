"""Drawn types, epilogues, solutions, sizes, strides and offsets against float64.

A seed fixes what a kernel is compiled for, and hypothesis draws what it is then run on. For a long run on a GPU:

    PROPERTY_KERNELS=400 PROPERTY_CASES=50 pytest -n 8 tests/kernels/test_properties.py

Under `compute-sanitizer --tool memcheck`, set PYTORCH_NO_CUDA_MEMORY_CACHING=1, so that it knows each tensor's ends.
Give each sanitizer a pytest of its own and a share of the seeds: with -n, the workers stall as they start.
"""

import os
import random

import hypothesis
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tritongemm
from tests.kernels.paths import kind_of, solutions_for
from tritongemm.core import ACTIVATIONS, Epilogue, Problem, Scale, Storage, target_named
from tritongemm.core.arithmetic import MX
from tritongemm.formats import Settings
from tritongemm.runtime.devices import target_of
from tritongemm.selection.candidates import served
from tritongemm.tune.data import Data
from tritongemm.tune.validate import Validator, forced

KERNELS, CASES = int(os.environ.get("PROPERTY_KERNELS", 24)), int(os.environ.get("PROPERTY_CASES", 4))
PAIRS = [(name, name) for name in ("bf16", "fp16", "tf32", "fp32", "fp8", "bf8_fnuz", "int8", "fp64", "bf16", "tf32")]
PAIRS += [("fp8", "bf8"), ("bf16", "fp8"), ("bf16", "fp4"), ("fp6", "fp8"), ("fp16", "int8")]
WEIGHT_PAIRS = [("bf16", "fp4"), ("bf16", "fp4"), ("bf16", "fp8"), ("fp16", "bf8"), ("bf16", "int8")]


def drawn_kind(chance, pairs=PAIRS, layouts=("NN", "TN", "NT", "TT")):
    def perhaps(*values):
        return chance.choice(values) if chance.random() < 0.3 else None

    a, b = chance.choice(pairs)
    epilogue = Epilogue(
        bool(perhaps(True)), perhaps("m", "n"), activation=perhaps(*ACTIVATIONS) if a != "int8" else None
    )
    scales = {"scale_a": perhaps(Scale(), Scale(1)), "scale_b": MX if b == "fp4" else perhaps(Scale(), Scale(1))}
    return kind_of(a, b, perhaps("fp32"), chance.choice(layouts), epilogue=epilogue, **scales)


@pytest.mark.parametrize("seed", range(KERNELS))
def test_drawn_problems(device, seed):
    chance = random.Random(seed)
    kind, target = drawn_kind(chance), target_of(0) if device == "cuda" else target_named("gfx942")
    choices = [
        *served(kind, target),
        *(each for each in solutions_for(kind) if target.is_hopper or each.kernel == "portable"),
    ]
    kernel = chance.choice([*sorted({each.kernel for each in choices}), chance.choice(choices).kernel])
    solution = chance.choice([each for each in choices if each.kernel == kernel and each.split_k <= 8])
    check_drawn_sizes(device, seed, chance, kind, solution, target)


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize("seed", range(KERNELS))
def test_drawn_problems_on_the_narrow_kernel(device, seed):
    chance = random.Random(seed)
    kind, target = drawn_kind(chance, WEIGHT_PAIRS, ["TN"]), target_of(0)
    choices = [each for each in served(kind, target) if each.kernel == "narrow" and each.split_k <= 3]
    check_drawn_sizes(device, seed, chance, kind, chance.choice(choices), target)


def check_drawn_sizes(device, seed, chance, kind, solution, target):
    # Sizes and strides keep their remainders, so that one seed's cases share a kernel.
    packed = kind.a.is_packed or kind.b.is_packed
    rests = [chance.choice((0, 0, 4) if packed else (0, 0, 0, 1, 2, 7, 8)) for _ in range(3)]
    offset, batched, most = (
        0 if packed else chance.choice((0, 0, 0, 1)),
        chance.random() < 0.3,
        24 if device == "cuda" else 5,
    )

    @hypothesis.seed(seed)
    @settings(max_examples=CASES, deadline=None, database=None)
    @given(
        st.tuples(*[st.integers(2, most)] * 3),
        st.tuples(*[st.integers(0, 2)] * 3),
        st.integers(2, 3),
        st.floats(0.25, 1.5),
    )
    def check(sixteens, gaps, batch, beta):
        m, n, k = (
            16 * count + rest + 16 * (axis == 2) for axis, (count, rest) in enumerate(zip(sixteens, rests, strict=True))
        )
        k += 16 * sixteens[2] * (solution.block_k // 128)  # so that deep steps repeat too
        extents = (k if kind.a_along_k else m, k if kind.b_along_k else n, n)
        a, b, out = (Storage(extent + 32 * gap, offset) for extent, gap in zip(extents, gaps, strict=True))
        data = Data(
            Problem(kind, m, n, k, batch if batched else 1, a, b, out=out), device, Settings(alpha=0.5, beta=beta)
        )
        assert not Validator(data).check(forced(solution, target)).fault, f"{kind.key}, {solution}"

    check()


@st.composite
def operands(draw):
    """Shapes that broadcast, with their dimensions in any order in memory."""
    batch, (m, n, k) = draw(st.lists(st.integers(1, 3), max_size=3)), draw(st.tuples(*[st.integers(1, 20)] * 3))
    shapes = []
    for matrix in ((m, k), (k, n)):
        own = [draw(st.sampled_from((1, size))) for size in batch[draw(st.integers(0, len(batch))) :]]
        shapes.append((k,) if draw(st.integers(0, 5)) == 0 else (*own, *matrix))
    return [(shape, draw(st.permutations(range(len(shape)))), draw(st.integers(1, 2))) for shape in shapes]


@settings(max_examples=6 * CASES, derandomize=True, deadline=None, database=None)
@given(operands())
def test_drawn_broadcasts_and_strides(device, drawn):
    a, b = (
        torch.empty_permuted((*shape[:-1], shape[-1] * step), order, device=device).random_(-3, 4)[..., ::step]
        for shape, order, step in drawn
    )
    due = torch.matmul(a, b)
    out = tritongemm.gemm(a, b, due, beta=2.0, backend="triton")
    assert torch.equal(out, 3 * due) and out.is_contiguous()
