"""The validator passes right results, and is seen to fail on each planted fault."""

from dataclasses import replace

import pytest
import torch

from tritongemm.core import DType, Epilogue, Problem, ProblemType, Solution, Storage, target_named
from tritongemm.formats import Fills, Init, Settings
from tritongemm.runtime import reference
from tritongemm.runtime.elements import cast
from tritongemm.tune.data import Data
from tritongemm.tune.validate import Validator, forced

BF16, FP16, FP32, E4M3 = DType.BF16, DType.FP16, DType.FP32, DType.E4M3
TF32 = {"round_a": DType.TF32, "round_b": DType.TF32}


def problem(dtype, out=None, m=64, n=64, k=100, **kind):
    return Problem(ProblemType(dtype, dtype, out or dtype, **kind), m, n, k)


def fault(problem, function, fills=None, **settings):
    return Validator(Data(problem, "cpu", Settings(**settings), fills)).check(function).fault


def store(x, values):
    x.out.copy_(cast(values, DType.parse(x.out.dtype)))


def cut(x, bits):
    """Keep `bits` of the mantissa, as hardware that truncates does."""
    return (x.float().view(torch.int32) & -(1 << 23 - bits)).view(torch.float32)


def in_steps(x, step, keep, promote_every=None):
    """Sums that pass through `keep` after each step of K, and move to fp32 now and then."""
    a, b = x.a.float(), x.b.float()
    total = partial = torch.zeros(x.out.shape)
    for start in range(0, a.shape[1], step):
        partial = keep(partial + a[:, start : start + step] @ b[start : start + step])
        if promote_every and (start + step) % promote_every == 0:
            total, partial = total + partial, torch.zeros_like(partial)
    store(x, total + partial)


@pytest.mark.parametrize("dtype", [BF16, FP16, FP32, E4M3, DType.FP64])
@pytest.mark.parametrize("k", [65, 4097])
def test_a_dropped_k_tail(dtype, k):
    assert not fault(problem(dtype, k=k), reference.compute)
    assert fault(problem(dtype, k=k), lambda x: reference.compute(x._replace(a=x.a[:, :-1], b=x.b[:-1])))


def test_a_swapped_transpose():
    assert "out[" in fault(problem(BF16, k=64), lambda x: reference.compute(x._replace(b=x.b.T)))


@pytest.mark.parametrize("dtype, out", [(BF16, BF16), (DType.E4M3_FNUZ, DType.E4M3_FNUZ), (DType.INT8, DType.INT32)])
def test_an_unwritten_tile_even_after_a_right_run(dtype, out):
    def all_but_a_tile(x):
        whole = reference.compute(x._replace(out=None, out_dtype=x.out.dtype))
        x.out[:48], x.out[48:, :48] = whole[:48], whole[48:, :48]

    validator = Validator(Data(problem(dtype, out), "cpu"))
    assert not validator.check(reference.compute).fault
    assert "out[" in validator.check(all_but_a_tile).fault


@pytest.mark.parametrize("offset", [-1, 64, 63 * 80 + 64, 64 * 80 + 100], ids=["before", "gap", "just past", "past"])
def test_a_write_outside_the_output(offset):
    def spilling(x):
        reference.compute(x).as_strided((1,), (1,), x.out.storage_offset() + offset).zero_()

    assert "wrote outside out" in fault(replace(problem(FP16), out=Storage(leading=80)), spilling)


def test_a_read_past_a_row():
    def one_too_far(x):
        store(x, x.a.float() @ x.b.float() + 0 * x.a.as_strided((64, 101), x.a.stride())[:, 100:])

    assert "nan" in fault(replace(problem(FP16), a=Storage(leading=104)), one_too_far)


@pytest.mark.parametrize("out, k", [(FP32, 64), (FP16, 128), (FP16, 4096), (BF16, 4096)])
def test_fp16_sums(out, k):
    assert not fault(problem(FP16, out, k=k), lambda x: in_steps(x, 16, lambda sums: sums))
    assert fault(problem(FP16, out, k=k), lambda x: in_steps(x, 16, lambda sums: sums.half().float()))


@pytest.mark.parametrize("k", [16, 128, 16384])
def test_cut_tf32_shows_on_normal_data_and_hides_on_integers(k):
    def truncating(x):
        store(x, cut(x.a, 10).double() @ cut(x.b, 10).double())

    assert fault(problem(FP32, k=k, **TF32), truncating)
    assert not fault(problem(FP32, k=k, **TF32), truncating, Fills())


def test_tf32_in_the_place_of_fp32():
    assert fault(problem(FP32, k=4096), lambda x: reference.compute(x._replace(precision="tf32")))


@pytest.mark.parametrize("out", [FP32, BF16])
@pytest.mark.parametrize("fills", [None, Fills(a=Init.ABS_SIN, b=Init.ABS_COS)], ids=["normal", "positive"])
def test_unpromoted_fp8_sums(out, fills):
    deep, step = problem(E4M3, out, k=16384), 8 if fills else 32  # products of one sign each lose their low bits
    assert not fault(deep, lambda x: in_steps(x, step, lambda sums: cut(sums, 13), promote_every=128), fills)
    assert fault(deep, lambda x: in_steps(x, step, lambda sums: cut(sums, 13)), fills)


@pytest.mark.parametrize("fills", [None, Fills(a=Init.ABS_SIN, b=Init.ABS_COS)], ids=["normal", "positive"])
def test_tensor_cores_may_truncate_their_fp32_sums(fills):
    assert not fault(problem(FP16, FP32, k=16384), lambda x: in_steps(x, 16, lambda sums: cut(sums, 22)), fills)


def test_an_output_that_is_cut_and_not_rounded():
    assert fault(problem(BF16), lambda x: store(x, cut(x.a.float() @ x.b.float(), 7)))


def test_overflow_must_follow_the_output_type():
    ones = Fills(a=Init.ONE, b=Init.ONE)
    assert not fault(problem(FP16, E4M3, k=1024), reference.compute, ones)
    assert fault(problem(FP16, E4M3, k=1024), lambda x: x.out.copy_(torch.tensor(torch.nan)), ones)
    assert not fault(problem(FP16, k=1024), reference.compute, ones, alpha=100)
    assert fault(problem(FP16, k=1024), lambda x: x.out.fill_(65504), ones, alpha=100)


def test_beta_zero_must_not_read_c():
    with_c, nans = problem(FP32, epilogue=Epilogue(c=True)), Fills(c=Init.NAN)
    assert not fault(with_c, reference.compute, nans, beta=0)
    assert fault(with_c, lambda x: store(x, x.a @ x.b + 0 * x.c), nans, beta=0)


@pytest.mark.parametrize("name", ["aux", "amax", "bias_grad"])
def test_the_other_outputs_are_judged(name):
    def spoiling(x):
        reference.compute(x)
        getattr(x.extras, name).mul_(1.01)

    rich = problem(FP32, epilogue=Epilogue(activation="gelu", aux=True, amax=True, bias_grad="out"))
    assert not fault(rich, reference.compute)
    assert name in fault(rich, spoiling)


@pytest.mark.parametrize("mode", Init)
def test_a_kernel_passes_on_every_fill(mode, device):
    case = problem(FP16, m=20, n=24, k=40, epilogue=Epilogue(c=True, bias="n", activation="silu"))
    data = Data(case, device, Settings(alpha=2, c_is_out=True), Fills(a=mode, c=mode))
    launch = forced(Solution.parse("portable 32x32x32 w4 s2"), target_named("gfx942") if device == "cpu" else None)
    assert Validator(data).check(launch).fault == ""


def test_fills_run_in_memory_order():
    fills = Fills(a=Init.SERIAL, b=Init.SERIAL_CONTIGUOUS)
    arguments = Data(problem(FP32, m=2, n=2, k=3, a_along_k=False), "cpu", fills=fills).arguments
    assert arguments.a.tolist() == [[0, 2, 4], [1, 3, 5]]
    assert arguments.b.tolist() == [[0, 1]] * 3
