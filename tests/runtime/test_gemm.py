"""The public call: its meaning on both backends, and its errors."""

import pytest
import torch
import torch.nn.functional as F

import tritongemm
from tritongemm import Extras, gemm

BACKENDS = pytest.mark.parametrize("backend", ["auto", "triton"])


@pytest.fixture
def small(device):
    return lambda *shape, dtype=torch.float32: torch.randint(-3, 4, shape, device=device).to(dtype)


@BACKENDS
def test_the_whole_formula(small, backend):
    a, b, c, bias, rows, columns = small(2, 9, 32), small(32, 20), small(9, 20), small(20), small(9, 1), small(1, 20)
    options = {"bias": bias, "activation": "relu", "scale_a": rows, "scale_b": columns, "scale_out": 0.25}
    out = gemm(a, b, c, alpha=2.0, beta=0.5, backend=backend, **options)
    assert torch.equal(out, 0.25 * F.relu(2 * (rows * a) @ (columns * b) + 0.5 * c + bias))


@BACKENDS
def test_block_scales(small, backend):
    a, b = small(9, 300, dtype=torch.float8_e4m3fn), small(300, 200, dtype=torch.float8_e4m3fn)
    scale_a, scale_b = small(9, 3), small(3, 2)
    left = a.float() * scale_a.repeat_interleave(128, 1)[:, :300]
    right = b.float() * scale_b.repeat_interleave(128, 0).repeat_interleave(128, 1)[:300, :200]
    assert torch.equal(
        gemm(a, b, scale_a=scale_a, scale_b=scale_b, out_dtype=torch.float32, backend=backend), left @ right
    )


@pytest.mark.parametrize(
    ("a", "b", "out"),
    [
        ("float16", "float16", "float16"),
        ("float8_e4m3fn", "float8_e5m2fnuz", "bfloat16"),
        ("int8", "int8", "int32"),
        ("float16", "float8_e4m3fn", "float16"),
        ("bfloat16", "float32", "float32"),
        ("bfloat16", "float16", "float32"),
    ],
)
@BACKENDS
def test_the_default_output_type(small, a, b, out, backend):
    left, right = small(4, 32, dtype=getattr(torch, a)), small(32, 8, dtype=getattr(torch, b))
    result = gemm(left, right, backend=backend)
    assert result.dtype == getattr(torch, out) and torch.equal(result.float(), left.float() @ right.float())


@BACKENDS
def test_precision_follows_torchs_setting(device, backend):
    a, b = torch.full((4, 16), 1 + 3 / 4096, device=device), torch.eye(16, device=device)
    assert torch.equal(gemm(a, b, backend=backend), a)
    torch.set_float32_matmul_precision("high")
    try:
        assert (gemm(a, b, backend=backend) == 1 + 4 / 4096).all()
        assert torch.equal(gemm(a, b, precision="fp32", backend=backend), a)
    finally:
        torch.set_float32_matmul_precision("highest")


@BACKENDS
def test_numbers_change_between_calls_of_one_plan(small, backend):
    a, b, c = small(8, 16), small(16, 8), small(8, 8)
    for alpha, beta in ((2.0, 3.0), (5, -1), (1.0, 0.0), (0.0, 2.0), (2.0, 3.0)):
        assert torch.equal(gemm(a, b, c, alpha=alpha, beta=beta, backend=backend), alpha * a @ b + beta * c)


@BACKENDS
def test_lazily_negated_and_conjugated_tensors(small, backend):
    z, w = torch.complex(small(8, 16), small(8, 16)), torch.complex(small(16, 8), small(16, 8))
    for a, b in ((z.imag, w.real), (z.conj().imag, w.real), (z, w), (z.conj(), w)):
        assert torch.equal(gemm(a, b, backend=backend), a @ b)
    assert torch.equal(gemm(z, w, z @ w, alpha=2j, beta=1 - 1j, backend=backend), (1 + 1j) * (z @ w))


@BACKENDS
def test_groups_of_rows_may_be_empty_or_fall_short(small, device, backend):
    a, b, bias = small(100, 32), small(4, 32, 24), small(4, 24)
    offsets = torch.tensor([7, 7, 80, 90], dtype=torch.int32, device=device)
    due = [a[:7] @ b[0] + bias[0], a[7:80] @ b[2] + bias[2], a[80:90] @ b[3] + bias[3], bias[3].expand(10, 24)]
    assert torch.equal(tritongemm.grouped_gemm(a, b, offsets=offsets, bias=bias, backend=backend), torch.cat(due))


@BACKENDS
def test_a_list_with_mixed_layouts_keeps_its_gradients(small, backend):
    a, b = [small(5, 16), small(24, 33).T], [small(8, 16).T, small(24, 40)]
    outputs = tritongemm.grouped_gemm(a, b, backend=backend)
    assert all(torch.equal(out, x @ y) for out, x, y in zip(outputs, a, b, strict=True))
    a[0].requires_grad_()
    tritongemm.grouped_gemm(a, b, backend=backend)[0].sum().backward()
    assert torch.equal(a[0].grad, b[0].sum(1).expand(5, 16))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda x: {"b": x(5, 6)}, ValueError, r"\(4, 8\) and b has \(5, 6\)"),
        (lambda x: {"a": x(2, 4, 8), "b": x(3, 8, 6)}, ValueError, "do not broadcast"),
        (lambda x: {"a": [[1.0]]}, TypeError, "a must be a Tensor"),
        (lambda x: {"a": x(4, 8, dtype=torch.int64)}, TypeError, "a has the type torch.int64"),
        (lambda x: {"a": x(4, 8).to_sparse()}, TypeError, "sparse"),
        (lambda x: {"b": x(8, 6, dtype=torch.complex64)}, TypeError, "float32 and b is complex64"),
        (lambda x: {"bias": x(4)}, ValueError, r"bias has the shape \(4,\).*\(4, 6\)"),
        (lambda x: {"bias": x(6).to("meta")}, ValueError, "bias is on meta"),
        (lambda x: {"c": x(6, 4)}, ValueError, r"c has the shape \(6, 4\)"),
        (lambda x: {"scale_a": x(3, 1)}, ValueError, r"scale_a has the shape \(3, 1\)"),
        (lambda x: {"scale_a": x(4)}, ValueError, r"\(M, 1\)"),
        (lambda x: {"out": x(4, 7)}, ValueError, r"out has the shape \(4, 7\)"),
        (lambda x: {"out": x(1, 6).expand(4, 6)}, ValueError, "several of its elements are one"),
        (lambda x: {"out": x(4, 6), "out_dtype": torch.float16}, TypeError, "out_dtype is torch.float16"),
        (lambda x: {"activation": "GELU"}, ValueError, "activation must be"),
        (lambda x: {"precision": "high"}, ValueError, "precision must be"),
        (lambda x: {"backend": "cublas"}, ValueError, "backend must be"),
        (lambda x: {"alpha": "2"}, TypeError, "alpha must be"),
        (lambda x: {"extras": Extras(gradient=True)}, ValueError, "gradient needs aux"),
    ],
)
def test_a_bad_call_names_the_argument(small, change, error, words):
    with pytest.raises(error, match=words):
        gemm(**{"a": small(4, 8), "b": small(8, 6), **change(small)})


def test_a_size_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="no size may pass"):
        tritongemm.explain(torch.empty(2**31, 16, device="meta"), torch.empty(16, 16, device="meta"))


@pytest.mark.parametrize("target", ["gfx942", "sm_90", "sm_80"])
def test_explain_takes_meta_tensors_and_any_target(target):
    a = torch.empty(3000, 4096, dtype=torch.bfloat16, device="meta")
    found = tritongemm.explain(a, a.T, target=target)
    assert (found.target, found.problem.m, found.problem.type.layout, found.timing) == (target, 3000, "TN", "estimated")
    assert found.solution.block_m >= 64 and str(found.solution) in str(found)
