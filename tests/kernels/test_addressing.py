"""Strides, offsets, edges and overlaps that have tripped other GEMM libraries, on every path."""

import itertools

import pytest
import torch

from tests.kernels.paths import every_path, forced
from tritongemm import gemm
from tritongemm.core import Solution
from tritongemm.runtime import binding, plan_hopper
from tritongemm.runtime.launch import Integer
from tritongemm.runtime.tables import plans

TYPES = ("bf16", "fp8", "tf32", "fp32")


@pytest.fixture
def small(device):
    """Small integers, whose products every type gives exactly."""
    return lambda dtype, *shape: torch.randint(-2, 3, shape, device=device).to(dtype)


def check(solution, a, b, precision=None):
    out = forced(solution, a, b, precision=precision, out_dtype=torch.float32)
    assert torch.equal(out.double(), a.double() @ b.double())


@every_path("fp16")
def test_rows_that_lie_2_to_the_30_apart(device, small, solution):
    a = torch.empty(2**31 + 64, dtype=torch.float16, device=device).as_strided((3, 64), (2**30, 1))
    check(solution, a.copy_(small(torch.float16, 3, 64)), small(torch.float16, 64, 16))


@pytest.mark.gpu
@every_path("fp16")
def test_an_output_of_more_than_2_to_the_31_elements(small, solution):
    if solution.split_k > 1 and solution.kernel == "portable":
        solution = solution.parse(str(solution).replace("split_k=3", ""))
    a, b = small(torch.float16, 65537, 16), small(torch.float16, 16, 32768)
    assert torch.equal(forced(solution, a, b)[-2:], a[-2:] @ b)


@every_path(*TYPES)
def test_layouts_that_tma_cannot_read(small, dtype, precision, solution):
    b = small(dtype, 64, 48)
    check(solution, small(dtype, 48, 64), b, precision)
    check(solution, small(dtype, 48 * 64 + 1)[1:].view(48, 64), b, precision)  # the same shape, after a cached plan
    check(solution, small(dtype, 48, 65)[:, :64], b, precision)
    check(solution, small(dtype, 64, 63).T, b, precision)


@every_path("bf16", "fp32")
@pytest.mark.parametrize("width", [470, 464])
def test_a_store_leaves_the_rest_of_the_buffer_alone(device, small, width, dtype, precision, solution):
    a, b, buffer = small(dtype, 70, 32), small(dtype, 32, width), torch.full((72, 512), 7.0, dtype=dtype, device=device)
    forced(solution, a, b, out=buffer[:70, :width], precision=precision)
    assert torch.equal(buffer[:70, :width].double(), a.double() @ b.double())
    assert (buffer[:, width:] == 7).all() and (buffer[70:] == 7).all()


@every_path("bf16", "fp32")
def test_unit_and_empty_sizes(small, dtype, precision, solution):
    for axis, size in itertools.product(range(4), (0, 1)):
        batch, m, n, k = (size if place == axis else 3 if place == 0 else 17 for place in range(4))
        if k == 0 and solution.uses_tma:
            continue  # selection never picks it there, and forcing it is refused
        a, b, c, bias = small(dtype, batch, m, k), small(dtype, batch, k, n), small(dtype, batch, m, n), small(dtype, n)
        out = forced(solution, a, b, c, beta=2.0, bias=bias, precision=precision)
        assert torch.equal(out.double(), a.double() @ b.double() + 2 * c.double() + bias.double())


@every_path("bf16", "tf32")
def test_strides_of_zero(small, dtype, precision, solution):
    a, b = small(dtype, 3, 32, 48), small(dtype, 3, 48, 32)
    check(solution, a[:1].expand_as(a), b, precision)
    check(solution, a[:, :1].expand_as(a), b, precision)
    bias = small(dtype, 1).expand(32)
    assert torch.equal(forced(solution, a, b, bias=bias, precision=precision), a @ b + bias)


@every_path("bf16", "tf32", "fp32")
def test_out_may_be_c_or_an_operand(small, dtype, precision, solution):
    a, b, c = small(dtype, 144, 144), small(dtype, 144, 144), small(dtype, 144, 144)
    a[0, 0] = 2.0**-120  # a guarded path leaves this row's tiles to a second kernel, which must still find c
    a[0, 1] = 2.0**6
    due = (a.double() @ b.double() + c.double()).to(dtype)
    assert forced(solution, a, b, c, out=c, precision=precision) is c
    torch.testing.assert_close(c, due, rtol=0, atol=2.0**-100)
    due = (a.double() @ b.double()).to(dtype)
    torch.testing.assert_close(forced(solution, a, b, out=a, precision=precision), due, rtol=0, atol=2.0**-100)


@every_path("bf16", "tf32")
def test_a_column_major_output(device, small, dtype, precision, solution):
    a, b, out = small(dtype, 80, 32), small(dtype, 32, 144), torch.empty(144, 80, dtype=dtype, device=device).T
    assert torch.equal(forced(solution, a, b, out=out, precision=precision), a @ b)


@pytest.mark.gpu
@every_path(*TYPES)
def test_more_tiles_than_the_gpu_holds_at_once(small, dtype, precision, solution):
    check(solution, small(dtype, 2320, 448), small(dtype, 448, 2576), precision)


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize("public", [False, True])
@pytest.mark.parametrize("text", ["128x192x64 w8 s3", "96x128x128 w8 s3 swap"])
def test_tiles_that_end_at_any_row(small, monkeypatch, request, text, public):
    if public:  # the values that it would pass
        monkeypatch.setattr(plan_hopper, "Integer", lambda value, public=None: Integer(public or value))
    plans.clear()
    request.addfinalizer(plans.clear)
    solution, poison = Solution.parse(f"hopper {text}"), small(torch.bfloat16, 2048, 512) * float("nan")
    for rows in range(3, 204, 7):
        forced(solution, poison, poison.T)  # what the rows past an edge will hold
        check(solution, small(torch.bfloat16, rows, 144), small(torch.bfloat16, 408 - rows // 8 * 8, 144).T)
        rows += -rows % 8  # so that TMA can read operands that lie across K
        check(solution, small(torch.bfloat16, 144, rows).T, small(torch.bfloat16, 144, 408 - rows))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*runs instead")
@pytest.mark.parametrize("rows", [4, 1000])
def test_gemm_runs_with_only_tritons_public_launch(small, monkeypatch, request, rows):
    monkeypatch.setattr(binding, "_loaded", {})
    monkeypatch.setattr(binding, "_load", lambda *_: None)
    request.addfinalizer(plans.clear)
    a, b = small(torch.float16, rows, 1024), small(torch.float16, 1536, 1024).T
    assert torch.equal(gemm(a, b, backend="triton"), a @ b)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["NN", "TN", "NT"])
@pytest.mark.parametrize("text", ["64x64x64 w4 s1", "64x96x64 w4 s1 split_k=2 swap"])
def test_realigned_rows_take_nothing_from_their_neighbours(device, small, text, layout):
    def amid_nans(rows, columns, turned, offset):
        shape = (5, columns, rows) if turned else (5, rows, columns)
        x = torch.full((5, shape[1] + 1, shape[2] + 8), float("nan"), dtype=torch.float16, device=device)
        x = x[:, 1:, offset : offset + shape[2]].copy_(small(torch.float16, *shape))
        return x.mT if turned else x

    for offset, k in itertools.product(range(8), (1, 7, 63, 65, 135)):
        a, b = amid_nans(71, k, layout[1] == "T", offset), amid_nans(k, 99, layout[0] == "T", 7 - offset)
        check(Solution.parse(f"portable {text}"), a, b)
