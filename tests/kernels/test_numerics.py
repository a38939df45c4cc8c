"""Each promise about numerics, on every path that could serve it."""

import pytest
import torch

from tests.kernels.paths import SOLUTIONS, every_path, forced, relative_error
from tritongemm.bench.accuracy import HOSTILE, operands, row_error
from tritongemm.core import DType
from tritongemm.runtime.elements import rounded
from tritongemm.tune.rivals import torch_tf32

INF, NAN, LARGEST = float("inf"), float("nan"), torch.finfo(torch.float32).max
FP8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")


@pytest.fixture
def normal(device):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator).to(device)


def assert_same(got, due):
    torch.testing.assert_close(got.double(), due.double(), rtol=0, atol=0, equal_nan=True)


@every_path("fp16", "bf16")
def test_sums_are_fp32_and_rounded_once(device, dtype, precision, solution):
    # Each 1 is lost if it is added to the 4096 in 16 bits, and the bias tips a tie that a first rounding would settle.
    a, b = torch.ones(16, 208, dtype=dtype, device=device), torch.ones(208, 16, dtype=dtype, device=device)
    a[:, 0] = 4096
    a[:, 1:16] = 0
    b[16:] = 0
    b[16 : 16 + (2 if dtype is torch.float16 else 16)] = 1
    bias = torch.full((16,), 0.5, dtype=dtype, device=device)
    assert_same(
        forced(solution, a, b, bias=bias), torch.full((16, 16), 4100 if dtype is torch.float16 else 4128, device=device)
    )


@every_path("bf16", "fp8", "tf32", "fp32")
def test_the_same_inputs_give_the_same_bits(normal, device, dtype, precision, solution):
    m, n, k, repeats = (4, 7168, 4096, 100) if device == "cuda" else (4, 64, 256, 2)
    a, b = normal(m, k).to(dtype), normal(k, n).to(dtype)
    first, *others = (forced(solution, a, b, precision=precision, out_dtype=torch.float32) for _ in range(repeats))
    assert all(torch.equal(first, other) for other in others)


@every_path("fp16", "bf8", "tf32", "fp32")
def test_inf_and_nan_reach_the_same_outputs_as_in_torch(normal, dtype, precision, solution):
    a, b = normal(144, 80), normal(80, 144)
    a[3, 5], a[70, 79], a[130, 0], a[130, 1] = INF, NAN, INF, -INF
    b[9, 20], b[5, 7], b[2, 140] = -INF, 0.0, NAN
    a, b = a.to(dtype), b.to(dtype)
    out, exact = forced(solution, a, b, precision=precision, out_dtype=torch.float32), a.double() @ b.double()
    finite = exact.isfinite()
    assert_same(out[~finite], exact[~finite])
    assert relative_error(out[finite], exact[finite]) < 1e-3


@every_path("tf32")
def test_an_inf_leaves_the_block_scales_of_other_rows_alone(device, solution):
    if solution.prepare == "fp16":
        pytest.skip("prepared operands take no block scales")
    a, b, scales = (torch.randint(1, 4, shape, device=device).float() for shape in ((48, 256), (256, 48), (48, 2)))
    a[5, 7] = INF
    out = forced(solution, a, b, scale_a=scales, precision="tf32")
    assert_same(out, (a * scales.repeat_interleave(128, 1)).double() @ b.double())


@every_path("bf16", "tf32", "fp32")
def test_beta_zero_does_not_read_c(normal, dtype, precision, solution):
    a, b = normal(32, 48).to(dtype), normal(48, 32).to(dtype)
    c = torch.full_like(a @ b, NAN)
    assert torch.equal(
        forced(solution, a, b, c, beta=0.0, precision=precision), forced(solution, a, b, precision=precision)
    )


@every_path("fp8")
def test_long_fp8_sums_keep_their_precision(device, solution):
    side, k = (512, 16384) if device == "cuda" else (16, 2048)
    a, b = (torch.rand(side, k, device=device).to(torch.float8_e4m3fn) for _ in range(2))
    assert relative_error(forced(solution, a, b.T, out_dtype=torch.float32), a.double() @ b.double().T) < 6e-4


@every_path(*FP8)
def test_every_fp8_byte_has_torchs_value(device, dtype, precision, solution):
    a = torch.zeros(256, 32, dtype=torch.uint8, device=device)
    a[:, 0] = torch.arange(256)
    a, b = a.view(dtype), torch.eye(32, device=device).to(dtype)
    assert_same(forced(solution, a, b, out_dtype=torch.float32)[:, 0], a[:, 0].float())


@every_path("bf16")
@pytest.mark.parametrize("name", FP8)
def test_narrow_weights_have_torchs_values(device, name, solution):
    weights = torch.zeros(256, 32, dtype=torch.uint8, device=device)
    weights[:, 0] = torch.arange(256)
    weights, x = weights.view(getattr(torch, name)), torch.eye(16, 32, dtype=torch.bfloat16, device=device)
    assert_same(forced(solution, x, weights.T)[0], weights[:, 0].float())


@every_path("fp16")
@pytest.mark.parametrize("name", FP8)
def test_fp8_outputs_round_to_even_and_clamp(device, name, solution):
    values = torch.arange(-(2**15), 2**15, 16 if device == "cuda" else 64, device=device).short().view(torch.float16)
    a = torch.zeros(len(values), 16, dtype=torch.float16, device=device)
    a[:, 0] = values
    dtype, largest = getattr(torch, name), DType.parse(name).largest
    out = forced(solution, a, torch.eye(16, dtype=torch.float16, device=device), out_dtype=dtype)[:, 0]
    due = values.float().clamp(-largest, largest).cpu().to(dtype).float().to(device)
    assert_same(out.float(), torch.where(values.isinf(), values if name == "float8_e5m2" else NAN, due))


@every_path("tf32")
def test_tf32_rounds_to_nearest(device, solution):
    a, b = torch.full((16, 1024), 1 + 3 / 4096, device=device), torch.ones(16, 1024, device=device)
    for pair in ((a, b.T), (b, a.T), (a.T.contiguous().T, b.T.contiguous())):
        assert_same(forced(solution, *pair, precision="tf32"), torch.full((16, 16), 1025, device=device))


@every_path("tf32")
@pytest.mark.parametrize("transposed", [False, True])
def test_tf32_keeps_nans_and_the_largest_values(device, transposed, solution):
    a = torch.zeros(16, 32, device=device)
    a[:3, 0] = torch.tensor([0x7FFFFFFF, 0x7F800001, 0x7F7FFFFF], dtype=torch.int32).view(torch.float32)
    b = torch.full((16, 32), 0.25, device=device).T
    out = forced(solution, a.T.contiguous().T if transposed else a, b, precision="tf32")
    assert out[:2].isnan().all()
    torch.testing.assert_close(out[2], torch.full_like(out[2], LARGEST / 4), rtol=2**-10, atol=0)


@every_path("tf32", "fp32")
@pytest.mark.parametrize("name", HOSTILE)
def test_the_whole_exponent_range_works(normal, name, dtype, precision, solution):
    a, b = operands(name, normal)
    left, right = (rounded(x, DType.TF32).double() if precision == "tf32" else x.double() for x in (a, b))
    error = (forced(solution, a, b, precision=precision).double() - left @ right).abs()
    assert (error <= 2.0**-20 * (left.abs() @ right.abs())).all()


@every_path("tf32")
@pytest.mark.parametrize("partner", ["normal", "diagonal", "zero rows"])
def test_tf32_keeps_the_tiny_values_that_matter(normal, device, partner, solution):
    a, b = operands(partner, normal, *((512, 2048) if device == "cuda" else (48, 96)))
    a[::7, 41::512] *= 2.0**-36
    for x, y in ((a, b), (b.T, a.T)):
        left, right = (rounded(each, DType.TF32).double() for each in (x, y))
        error = (forced(solution, x, y, precision="tf32").double() - left @ right).abs()
        assert (error <= 2.0**-20 * (left.abs() @ right.abs())).all()


@every_path("fp32")
def test_fp32_times_the_identity_is_exact(normal, device, solution):
    eye = torch.eye(96, device=device)
    for a in (normal(96, 96), normal(96, 96) * 2.0 ** torch.linspace(-140, 120, 96, device=device)):
        assert torch.equal(forced(solution, a, eye, precision="fp32"), a)
        assert torch.equal(forced(solution, eye, a, precision="fp32"), a)


@every_path("fp32")
@pytest.mark.parametrize(("k", "a_bits", "b_bits"), [(1, 12, 12), (1, 24, 0), (16, 10, 10), (256, 13, 3)])
def test_fp32_integers_are_exact_under_2_to_the_24(device, k, a_bits, b_bits, solution):
    a = torch.randint(1 - 2**a_bits, 2**a_bits, (48, k), device=device).float()
    b = torch.randint(-(2**b_bits), 2**b_bits + 1, (k, 48), device=device).float()
    assert_same(forced(solution, a, b, precision="fp32"), a.double() @ b.double())


@pytest.mark.gpu
@every_path("fp32")
@pytest.mark.parametrize(
    ("name", "allowed"), [("normal", 1), ("positive", 3), ("diagonal", 3), *((name, 3) for name in HOSTILE)]
)
def test_fp32_errs_no_more_than_sgemm(normal, name, allowed, solution):
    a, b = operands(name, normal) if name in HOSTILE else operands(name, normal, 1024, 2048)
    exact = a.double() @ b.double()
    with torch_tf32(False):
        theirs = row_error(a @ b, exact)
    assert row_error(forced(solution, a, b, precision="fp32"), exact) <= allowed * theirs


def test_the_slope_of_gelu_is_flat_far_from_zero(device):
    x, one = torch.tensor([[-1e30, -1e20, 1e20, 1e30]], device=device), torch.ones(1, 1, device=device)
    assert forced(SOLUTIONS[0], one, x, activation="dgelu_tanh").tolist() == [[0, 0, 1, 1]]
