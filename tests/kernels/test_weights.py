"""Narrow weights that are decoded in registers give exactly their values."""

import pytest
import torch

from tests.kernels.paths import forced, marks_for
from tritongemm import Packed, dequantize
from tritongemm.core import Solution

TEXTS = [
    "portable 64x64x32 w4 s2",
    "thin 8x16x1024 w4 s1 swap",
    "thin 16x32x512 w4 s2 swap",
    "narrow 8x16x1024 w8 s4 swap",
    "narrow 24x64x256 w4 s2 swap",
    "narrow 16x32x512 w4 s2 split_k=2 swap",
    "hopper 32x64x256 w4 s4 split_k=2 swap",
    "hopper 64x128x128 w8 s4 swap",
]
PATHS = [pytest.param(solution, marks=marks_for(solution), id=str(solution)) for solution in map(Solution.parse, TEXTS)]
NARROW = PATHS[3:6]
NAN_CODE, FINITE_CODES = 255, 253  # past these, fp4's largest value overflows


def every_value(solution, codes, k):
    """The identity times fp4 weights, whose rows hold every byte, beside their values."""
    rows, device = 256, codes.device
    data = (torch.arange(rows, device=device)[:, None] + torch.arange(k // 2, device=device) * 7).to(torch.uint8)
    weights, scale = Packed(data, "fp4").T, codes.to(torch.uint8).view(torch.float8_e8m0fnu).T
    identity = torch.eye(k, dtype=torch.bfloat16, device=device)
    out = forced(solution, identity, weights, scale_b=scale, out_dtype=torch.float32)
    return out.double(), dequantize(weights, scale, torch.float64)


@pytest.mark.parametrize("solution", PATHS)
@pytest.mark.parametrize("blocks", [4, 3], ids=["scales in words", "scales in bytes"])
def test_every_fp4_value_with_every_scale(device, solution, blocks):
    blocks += 32 * (device == "cuda")
    codes = (torch.arange(256, device=device)[:, None] * 5 + torch.arange(blocks, device=device) * 31) % FINITE_CODES
    codes[77, -1] = NAN_CODE
    out, due = every_value(solution, codes, 32 * blocks)
    due[:, 77] = float("nan")
    torch.testing.assert_close(out, due, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("solution", PATHS[-2:])
@pytest.mark.parametrize("grid", [(256, 72), (1, 36), (2, 3)], ids=["blocks of 16", "one row for all", "128 by 512"])
def test_other_blocks_than_mx(device, solution, grid):
    assert torch.equal(*every_value(solution, torch.randint(100, 150, grid, device=device), 1152))


@pytest.mark.parametrize("solution", NARROW)
@pytest.mark.parametrize("blocks", [288, 270], ids=["scales in words", "scales in bytes"])
def test_scales_on_both_sides_of_what_one_multiplication_holds(device, solution, blocks):
    """Scales up to 2 take a shorter way, which a single larger one must turn off for its run of steps."""
    codes = (torch.arange(256, device=device)[:, None] * 5 + torch.arange(blocks, device=device) * 31) % 129
    for row, block in ((0, 0), (95, 127), (130, 128), (255, -1)):
        codes[row, block] = 129
    assert torch.equal(*every_value(solution, codes, 32 * blocks))


def small_integers(device, m, n, k):
    """Rows, fp4 weights and scales whose sums are exact, and those sums."""
    a = torch.randint(-2, 3, (m, k), device=device).bfloat16()
    weights = Packed(torch.randint(256, (n, k // 2), device=device, dtype=torch.uint8), "fp4").T
    scale = torch.randint(125, 129, (n, k // 32), device=device, dtype=torch.uint8).view(torch.float8_e8m0fnu).T
    return a, weights, scale, a.double() @ dequantize(weights, scale, torch.float64)


@pytest.mark.parametrize("solution", NARROW)
def test_tiles_that_end_at_any_row(device, solution):
    a, weights, scale, due = small_integers(device, 2 * solution.block_m, 100, 1152)
    for m in range(1, len(a) + 1):
        assert torch.equal(forced(solution, a[:m], weights, scale_b=scale, out_dtype=torch.float32).double(), due[:m])


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize("text", ["8x64x256 w4 s4", "8x32x512 w4 s2 split_k=3"])
def test_no_stage_is_refilled_while_it_is_read(device, text):
    """That takes a full GPU, whose reads of shared memory queue behind its loads of scales."""
    solution, (a, weights, scale, due) = Solution.parse(f"narrow {text} swap"), small_integers(device, 4, 28032, 5120)
    outs = [forced(solution, a, weights, scale_b=scale, out_dtype=torch.float32) for _ in range(50)]
    assert all(torch.equal(out.double(), due) for out in outs)
