"""The call under autocast, tracers, compilers and function transforms."""

import subprocess
import sys
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

from tests.runtime.conftest import assert_same_with_gradients
from tritongemm import Extras, gemm, grouped_gemm
from tritongemm.core import DType
from tritongemm.runtime import operator
from tritongemm.runtime.elements import pack


@pytest.fixture
def compiled():
    torch.compiler.reset()
    return partial(torch.compile, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"beta": torch.tensor(3.0)}, "beta must be a Number"),
        ({"extras": Extras(gradient=True)}, "gradient needs aux"),
        ({"out": torch.empty(2, 2), "out_dtype": torch.float16}, "out_dtype is"),
    ],
)
def test_compiled_code_refuses_what_eager_code_does(compiled, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        compiled(lambda x: gemm(x, x, x, **options), fullgraph=False)(torch.ones(2, 2))


def test_vmap_of_no_vectors_and_a_type_by_name(leaf):
    out = torch.vmap(partial(gemm, out_dtype="bf16"), (0, None))(leaf(0, 4), leaf(4, 2))
    assert (out.shape, out.dtype) == ((0, 2), torch.bfloat16)


def test_bad_calls_are_named_on_every_route(leaf):
    a, b = leaf(3, 4), leaf(4, 2)
    for options in ({}, {"activation": "relu"}, {"c": leaf(3, 2)}):
        with pytest.raises(ValueError, match="their K differ"):
            gemm(a, a, **options)
        with pytest.raises(TypeError, match="bias must be a Tensor"):
            gemm(a, b, bias="zero", **options)


def test_autocast(leaf, device):
    x, weight, bias = (leaf(*shape, dtype=torch.float32) for shape in ((5, 8), (4, 8), (4,)))
    with torch.autocast(device, torch.bfloat16):
        ours, theirs = gemm(x, weight.T, bias=bias), F.linear(x, weight, bias)
        assert gemm(x, weight.T, precision="fp32").dtype is torch.float32
        assert gemm(x.double(), weight.T.double()).dtype is torch.float64
    assert_same_with_gradients(ours, theirs, (x, weight, bias), rtol=2**-7, atol=1e-5)


def test_meta_and_fake_tensors():
    a, b = torch.empty(6, 4, device="meta", dtype=torch.int8), torch.empty(3, 4, 2, device="meta", dtype=torch.int8)
    out = grouped_gemm(a, b, offsets=torch.empty(3, dtype=torch.int32, device="meta"))
    assert (out.shape, out.dtype, out.is_meta) == ((6, 2), torch.int32, True)
    with FakeTensorMode():
        out = gemm(torch.empty(2, 3, 4), torch.empty(4, 5), out_dtype=torch.float16)
    assert (out.shape, out.dtype) == ((2, 3, 5), torch.float16)


def test_a_subclass_sees_the_operator(leaf):
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    a, b = leaf(3, 4).detach(), leaf(4, 2).detach()
    assert type(gemm(a.as_subclass(Watched), b)) is Watched and operator.OPERATOR in seen


def test_opcheck(leaf):
    a, b = leaf(2, 3, 4), leaf(4, 2)
    torch.library.opcheck(operator.OPERATOR, (a, b))
    torch.library.opcheck(operator.OPERATOR, (a, b, leaf(2), leaf(3, 2)), {"activation": "gelu", "amax": True})


def test_compile_with_dynamic_shapes(leaf, compiled):
    def block(x, weight, bias):
        hidden = gemm(x, weight.T, bias=bias, activation="gelu", alpha=0.5)
        return gemm(gemm(hidden, weight), weight.T, hidden, beta=2.0)

    weight, bias, fast = leaf(6, 4), leaf(6), compiled(block, dynamic=True)
    for index, rows in enumerate((3, 7, 9)):
        x = leaf(2, rows, 4)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_same_with_gradients(fast(x, weight, bias), block(x, weight, bias), (x, weight, bias))


def test_compile_keeps_outputs_packing_and_autocast(leaf, compiled, device):
    def call(a, b, packed, out, amax):
        gemm(a, packed, out=out, scale_b=2.0, precision=("fp32", None), extras=Extras(amax=amax))
        with torch.autocast(device, torch.bfloat16):
            return gemm(a, b)

    a, b = leaf(3, 8).detach().float(), leaf(8, 2).detach().float()
    ours, theirs = ([a, b, pack(b, DType.E2M1, -2), a.new_zeros(3, 2), a.new_zeros(1)] for _ in range(2))
    assert_close(compiled(call)(*ours), call(*theirs))
    assert_close(ours[3:], theirs[3:])


def test_compile_follows_a_changing_alpha(leaf, compiled):
    a, scaled = leaf(3, 3), compiled(lambda a, alpha: gemm(a, a, alpha=alpha), dynamic=True)
    for alpha in (0.5, 0.25, 3):
        assert_same_with_gradients(scaled(a, alpha), alpha * a @ a, (a,))


def test_compile_grouped_rows(leaf, compiled, device):
    offsets, a, b = torch.tensor([2, 5], dtype=torch.int32, device=device), leaf(5, 3), leaf(2, 3, 2)
    experts = partial(grouped_gemm, offsets=offsets)
    assert_same_with_gradients(compiled(experts)(a, b), experts(a, b), (a, b))


def test_the_first_use_may_be_inside_compiled_code():
    code = """
import torch, tritongemm
square = torch.compile(lambda x: tritongemm.gemm(x, x), fullgraph=True, backend="eager")
assert square(torch.ones(2, 2)).sum() == 8
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("dims", [(0, None, None), (None, 1, 0), (1, 0, 0), (None, None, 0)])
def test_vmap(leaf, dims):
    def mapped(shape, dim):
        return leaf(*shape) if dim is None else leaf(*shape[:dim], 5, *shape[dim:])

    inputs = tuple(map(mapped, ((2, 3, 4), (4, 2), (2,)), dims))
    ours = torch.vmap(lambda a, b, bias: gemm(a, b, bias=bias, activation="silu"), dims)(*inputs)
    assert_same_with_gradients(ours, torch.vmap(lambda a, b, bias: F.silu(a @ b + bias), dims)(*inputs), inputs)


def test_gradients_for_each_sample(leaf):
    def per_sample(product):
        return torch.vmap(torch.func.grad(lambda weight, x: product(x, weight).sin().sum()), (None, 0))

    weight, x = leaf(4, 2).detach(), leaf(5, 4).detach()
    assert_close(per_sample(gemm)(weight, x), per_sample(torch.matmul)(weight, x))


def test_forward_mode_is_refused(leaf):
    a = leaf(3, 3).detach()
    with pytest.raises(NotImplementedError, match="forward mode"):
        torch.func.jvp(gemm, (a, a), (a, a))


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_trains_a_layer(leaf, mode):
    def layer(x, weight, bias):
        return gemm(x, weight.T, bias=bias, activation="gelu").sin()

    inputs = [leaf(*shape, dtype=torch.float32) for shape in ((48, 64), (32, 64), (32,))]
    fast = torch.compile(layer, fullgraph=True, mode=mode)
    for _ in range(3):
        assert_same_with_gradients(fast(*inputs), layer(*inputs), inputs, rtol=1e-4, atol=1e-4)
