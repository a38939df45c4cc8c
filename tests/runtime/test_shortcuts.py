"""A plain or scaled call that has run once takes a shortcut. Whatever changes the call's meaning must lead off it."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import tritongemm
from tritongemm.runtime import execution, routing, shortcuts
from tritongemm.runtime.tables import plans


def gemm(a, b):
    return tritongemm.gemm(a, b, backend="triton")


@pytest.fixture(autouse=True)
def _keep_plans_on_the_cpu_too(monkeypatch):
    monkeypatch.setattr(execution, "remember", lambda key, plan, _: plans.update({key: plan}) or plan)


@pytest.fixture
def known(device):
    a, b = (torch.randint(-3, 4, (16, 16), device=device).float() for _ in range(2))
    gemm(a, b)
    return a, b


def test_a_known_call_skips_the_routing(known, monkeypatch):
    a, b = (x + 1 for x in known)
    monkeypatch.setattr(routing, "route", None)
    monkeypatch.setattr(execution, "find_plan", None)
    assert torch.equal(gemm(a, b), a @ b) and torch.equal(gemm(a, a), a @ a)


def test_other_types_and_strides_of_the_same_shape(known):
    a, b = known
    pairs = [(a.T, b), (a, b.T), (a.half(), b.half()), (a._neg_view(), b), (a[:1].expand(16, 16), b), (a.T, b.T)]
    pairs += [(a * 1j, b * 1j), ((a * 1j).conj(), b * 1j)]
    for x, y in pairs * 2:
        assert torch.equal(gemm(x, y), x @ y)


def test_torchs_precision_setting_is_followed(known, request):
    a, eye = known[0] + 2.0**-14, torch.eye(16, device=known[0].device)
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    for setting in ("highest", "high", "highest"):
        torch.set_float32_matmul_precision(setting)
        assert torch.equal(gemm(a, eye), a) == (setting == "highest")


def test_autograd_sees_a_call_that_ran_without_it(known):
    a, b = known[0].clone().requires_grad_(), known[1]
    with torch.no_grad():
        assert not gemm(a, b).requires_grad
    assert gemm(a, b).requires_grad


def test_autocast_and_modes_see_a_known_call(known, device):
    with torch.autocast(device, torch.bfloat16):
        assert gemm(*known).dtype is torch.bfloat16
    seen = []

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function.namespace)
            return function(*args, **kwargs or {})

    with Watcher():
        gemm(*known)
    assert "tritongemm" in seen


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_sees_a_known_call(known, pre_dispatch):
    a, b = known
    assert torch.equal(make_fx(gemm, pre_dispatch=pre_dispatch)(a, b)(b, a), b @ a)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_sees_a_known_call(known):
    a, b = known
    assert torch.equal(torch.jit.trace(gemm, known, check_trace=False)(b, a), b @ a)


def test_a_torch_without_guards_takes_the_general_way(known, monkeypatch):
    plans.clear()
    monkeypatch.setattr(shortcuts, "_Guards", None)
    assert torch.equal(gemm(*known), known[0] @ known[1])


@pytest.mark.parametrize("options", [{}, {"alpha": 2.0}])
def test_lazy_zeros_and_their_slices_share_no_plan_with_real_tensors(known, options):
    a, b = known
    zeros = torch._efficientzerotensor((32, 16), device=a.device)
    for x, due in [(a, a @ b), (zeros[:16], 0 * a), (zeros[16:], 0 * a)] * 2:
        assert torch.equal(tritongemm.gemm(x, b, backend="triton", **options), options.get("alpha", 1) * due)


def quantized(device, dtype, block):
    """Rows, weights and their scale. All values and sums are exact."""
    x = torch.randint(-2, 3, (4, 64), device=device).bfloat16()
    weights, scale = tritongemm.quantize(
        torch.randn(32, 64, device=device).T, dtype, block, axis=-2, scale_dtype="e8m0"
    )
    return x, weights, scale


def scaled_gemm(x, weights, scale, **options):
    return tritongemm.gemm(x, weights, scale_b=scale, out_dtype=torch.float32, backend="triton", **options)


@pytest.mark.parametrize(("dtype", "block"), [("fp4", "mx"), (torch.float4_e2m1fn_x2, "mx"), ("int8", "column")])
def test_a_known_scaled_call_skips_the_general_way_and_reads_its_own_tensors(device, monkeypatch, dtype, block):
    calls = [(quantized(device, dtype, block), torch.randint(9, (32,), device=device).float()) for _ in range(3)]
    for (x, weights, scale), bias in calls:
        due = x.float() @ tritongemm.dequantize(weights, scale) + bias
        assert torch.equal(scaled_gemm(x, weights, scale, bias=bias), due)
        monkeypatch.setattr(execution, "run", None)
        monkeypatch.setattr(execution, "find_plan", None)


def test_other_scales_of_the_same_operands(known):
    a, b = known
    factors = 2.0 ** torch.randint(4, (16, 2), device=a.device)
    rows, columns, one = factors[:, :1], factors[:, 1:].T, factors[0, 0]
    for scale_a, scale_b in [
        (rows, None),
        (None, columns),
        (rows, columns.contiguous()),
        (one, columns),
        (4.0, one),
    ] * 2:
        due = (a * (1 if scale_a is None else scale_a)) @ (b * (1 if scale_b is None else scale_b))
        assert torch.equal(tritongemm.gemm(a, b, scale_a=scale_a, scale_b=scale_b, backend="triton"), due)


def test_the_same_bytes_as_another_packed_type(device):
    x, weights, scale = quantized(device, "fp6", "mx")
    for each in (weights, tritongemm.Packed(weights.data, "bf6", weights.axis)) * 2:
        assert torch.equal(scaled_gemm(x, each, scale), x.float() @ tritongemm.dequantize(each, scale))


def test_autograd_and_tracers_see_a_known_scaled_call(device):
    x, weights, scale = quantized(device, "int8", "column")
    due = scaled_gemm(x, weights, scale)
    assert torch.equal(make_fx(lambda *given: scaled_gemm(*given))(x, weights, scale)(-x, weights, scale), -due)
    assert scaled_gemm(x.requires_grad_(), weights, scale).requires_grad
