import pytest
import torch
from torch.testing import assert_close

from tritongemm import Packed, dequantize, gemm, quantize
from tritongemm.core import DType

TYPES = ["fp8", "bf8", "fp8_fnuz", "bf8_fnuz", "fp6", "bf6", "fp4", "int8"]
# Each block as gemm's a and b have it, with the shape of a's scale.
BLOCKS = [
    ("tensor", "tensor", ()),
    ("row", "column", (20, 1)),
    ((1, 128), (128, 128), (20, 2)),
    ((16, 32), (32, 1), (2, 5)),
    ("mx", "mx", (20, 5)),
]


@pytest.fixture
def x(device):
    torch.manual_seed(0)
    return torch.randn(20, 160, device=device) * torch.logspace(-1, 1, 20, device=device)[:, None]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("block, _, shape", BLOCKS)
def test_each_value_is_within_half_a_step(x, dtype, block, _, shape):
    values, scale = quantize(x, dtype, block)
    assert (values.shape, scale.shape) == (x.shape, shape)
    element, unit = DType.parse(dtype), dequantize(torch.ones_like(x), scale)
    least_step = 1.0 if element.is_integer else 2.0 ** (1 - element.bias - element.mantissa)
    step = (x.abs() * (0 if element.is_integer else 2.0**-element.mantissa)).maximum(unit * least_step)
    saturated = x.clamp(-element.largest * unit, element.largest * unit)
    assert ((dequantize(values, scale) - saturated).abs() <= step / 2 + x.abs() * 2**-22).all()
    if block != "mx":
        assert dequantize(values).abs().max() == element.largest
        assert_close(saturated, x)


@pytest.mark.parametrize("dtype", ["fp8", "fp6", "fp4", "int8"])
@pytest.mark.parametrize("block_a, block_b, _", BLOCKS)
def test_the_results_feed_gemm(x, dtype, block_a, block_b, _):
    (a, scale_a), (b, scale_b) = quantize(x, dtype, block_a), quantize(x.flip(0).T, dtype, block_b, axis=-2)
    out = gemm(a, b, scale_a=scale_a, scale_b=scale_b, out_dtype=torch.float32, backend="triton")
    exact = dequantize(a, scale_a, torch.float64) @ dequantize(b, scale_b, torch.float64)
    assert (out - exact).norm() < 6e-4 * exact.norm()  # what is promised of Hopper's fp8 sums


def test_mx_follows_the_spec():
    x = torch.zeros(3, 32)
    x[0, :6] = torch.tensor([7.9, -0.25, 0.75, 2.5, 3.5, -5.0]) * 2**10
    x[1, 0] = 2.0**-140
    values, scale = quantize(x, "fp4", "mx")
    assert scale.dtype is torch.float8_e8m0fnu and scale.view(torch.uint8).flatten().tolist() == [137, 0, 0]
    assert dequantize(values)[0, :6].tolist() == [6.0, 0.0, 1.0, 2.0, 4.0, -4.0]
    assert not dequantize(values, scale)[1:].any()


def test_torchs_own_float4(x):
    values, scale = quantize(x.T, torch.float4_e2m1fn_x2, "mx", axis=0)
    assert (values.dtype, values.shape) == (torch.float4_e2m1fn_x2, (80, 20))
    packed = quantize(x, "fp4", "mx")
    assert isinstance(packed.values, Packed) and torch.equal(dequantize(values, scale), dequantize(*packed).T)
    two_values = torch.tensor([[0xA3]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert dequantize(two_values).tolist() == [[1.5, -1.0]]


@pytest.mark.parametrize("dtype", ["fp8", "bf8", "fp4", "int8"])
@pytest.mark.parametrize("block", ["row", "mx"])
def test_inf_and_nan_spoil_only_their_block(dtype, block):
    x = torch.ones(4, 32)
    x[0, 0], x[1, 1], x[2] = torch.inf, torch.nan, 0
    back = dequantize(*quantize(x, dtype, block))
    assert back[:2].isnan().all()
    assert_close(back[2:], x[2:])


def test_layout_batches_and_empty_tensors(x):
    assert quantize(x.T, "fp8", (128, 128)).values.stride() == x.T.stride()
    batch = torch.stack([x, 100 * x]).bfloat16()
    assert torch.equal(
        dequantize(*quantize(batch, "int8", (16, 16)))[1], dequantize(*quantize(batch[1], "int8", (16, 16)))
    )
    for block in ("tensor", "row", "mx"):
        assert dequantize(*quantize(x[:0], "fp8", block)).shape == (0, 160)


@pytest.mark.parametrize(
    "error, words, arguments",
    [
        (TypeError, "8 bits or fewer", (torch.ones(2, 2), "bf16")),
        (ValueError, "unknown type", (torch.ones(2, 2), "fp5")),
        (TypeError, "x must be a float", (torch.ones(2, 2, dtype=torch.int8), "fp8")),
        (ValueError, "block must be", (torch.ones(2, 2), "fp8", (1, 100))),
        (ValueError, "block must be", (torch.ones(2, 2), "fp8", "rows")),
        (ValueError, "need a matrix", (torch.ones(2), "fp8", "row")),
        (ValueError, "no whole number of bytes", (torch.ones(2, 3), "fp4")),
    ],
)
def test_bad_calls(error, words, arguments):
    with pytest.raises(error, match=words):
        quantize(*arguments)
