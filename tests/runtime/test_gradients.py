"""Derivatives, against torch's own."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

from tests.runtime.conftest import assert_same_with_gradients
from tritongemm import Extras, gemm, grouped_gemm, linear
from tritongemm.core import ACTIVATIONS, DType
from tritongemm.runtime.elements import pack, values_of

SHAPES = [
    ((3, 4), (4, 2)),
    ((4,), (4, 2)),
    ((3, 4), (4,)),
    ((4,), (4,)),
    ((2, 3, 4), (4, 2)),
    ((2, 3, 4), (4,)),
    ((4,), (2, 4, 3)),
    ((3, 4), (2, 4, 2)),
    ((2, 1, 3, 4), (2, 4, 2)),
    ((0, 4), (4, 2)),
    ((2, 3, 0), (0, 2)),
]


@pytest.mark.parametrize("a, b", SHAPES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_gradients_follow_matmuls_broadcasting(leaf, a, b, dtype):
    a, b = leaf(*a, dtype=dtype), leaf(*b, dtype=dtype)
    alpha = 0.5 + 2j if dtype.is_complex else 0.5
    assert_same_with_gradients(gemm(a, b), a @ b, (a, b))
    assert_same_with_gradients(gemm(a, b, alpha=alpha), alpha * (a @ b), (a, b))
    c = leaf(*(a @ b).shape, dtype=dtype)
    assert_same_with_gradients(gemm(a, b, c, beta=alpha), a @ b + alpha * c, (a, b, c))


@pytest.mark.parametrize("activation", sorted(set(ACTIVATIONS) - {"dgelu_tanh"}))
def test_gradcheck_of_a_layer(leaf, activation):
    extras = Extras(activation_args=(0.3, 1.7)[: len(ACTIVATIONS[activation])])

    def layer(x, weight, bias):
        return gemm(x, weight.T, bias=bias, activation=activation, extras=extras)

    inputs = leaf(2, 2, 3), leaf(2, 3), leaf(2)
    assert gradcheck(layer, inputs) and gradgradcheck(layer, inputs, fast_mode=True)


@pytest.mark.parametrize("alpha", [(), (3, 1), (2,)])
def test_gradcheck_of_the_whole_epilogue(leaf, alpha):
    scale_a, scale_b = leaf(3, 1).detach(), leaf(2, 2).detach()

    def call(a, b, c, bias, alpha):
        options = {"scale_a": scale_a, "scale_b": scale_b, "scale_out": 0.5, "extras": Extras(scale_c=3.0)}
        return gemm(a, b, c, alpha=alpha / 8, beta=0.7, bias=bias, activation="silu", **options)

    inputs = leaf(2, 3, 32), leaf(32, 2), leaf(3, 2), leaf(3, 1), leaf(*alpha)
    assert gradcheck(call, inputs, fast_mode=True) and gradgradcheck(call, inputs, fast_mode=True)


def test_aux_is_differentiable_and_amax_is_kept(leaf):
    a, b = leaf(3, 4), leaf(4, 2)
    aux, amax = a.new_empty(3, 2), a.new_empty(1, dtype=torch.float32)
    out = gemm(a, b, activation="relu", extras=Extras(aux=aux, amax=amax))
    assert_same_with_gradients(out + aux.sin(), (a @ b).relu() + (a @ b).sin(), (a, b))
    assert not amax.requires_grad and amax.item() == pytest.approx(out.max().item())


def test_the_gradient_epilogue_has_a_gradient(leaf):
    a, b, aux = leaf(3, 4), leaf(4, 2), leaf(3, 2).detach()
    out = gemm(a, b, activation="drelu", extras=Extras(aux=aux, gradient=True))
    assert_same_with_gradients(out, (a @ b) * (aux > 0), (a, b))


@pytest.mark.parametrize("activation", [None, "gelu"])
def test_a_layer_trains_on_the_kernels(leaf, activation):
    x, weight, bias = (leaf(*shape, dtype=torch.float32) for shape in ((2, 9, 24), (20, 24), (20,)))
    for _ in range(2):  # the second call finds its plan, and must not reuse the first one's addresses
        bias = (bias + 1).detach().requires_grad_()
        ours, theirs = gemm(x, weight.T, bias=bias, activation=activation, backend="triton"), F.linear(x, weight, bias)
        theirs = F.gelu(theirs) if activation else theirs
        assert_same_with_gradients(ours, theirs, (x, weight, bias), rtol=1e-5, atol=3e-5)


def test_a_weights_gradient_lies_as_the_weight_does(leaf):
    x, weight = leaf(3, 4), leaf(2, 4)
    assert torch.autograd.grad(gemm(x, weight.T).sum(), weight)[0].is_contiguous()


def test_a_frozen_weight_keeps_no_activations(leaf):
    x, weight, kept = leaf(3, 4), leaf(4, 2).detach(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: kept.append(saved) or saved, lambda saved: saved):
        gemm(x, weight)
    assert [saved.shape for saved in kept] == [weight.shape]


def test_checkpointing_and_in_place_changes(leaf):
    a, b = leaf(3, 4), leaf(4, 2)
    out = checkpoint(partial(gemm, activation="silu"), a, b, use_reentrant=False).mul_(2)
    assert_same_with_gradients(out, 2 * F.silu(a @ b), (a, b))
    changed = a.clone()
    out = gemm(changed, b)
    changed.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        out.sum().backward()


def test_gradients_pass_through_quantised_weights(leaf):
    x, weight, scale = leaf(3, 64, dtype=torch.float32), leaf(64, 8).detach(), leaf(2, 8).detach().float()
    for narrow in (weight.to(torch.float8_e4m3fn), pack(weight, DType.E2M1, -2), pack(weight, DType.E2M3, -2)):
        wide = values_of(narrow, torch.float32)
        assert_same_with_gradients(gemm(x, narrow, precision=torch.float32), x @ wide, (x,))
        assert_same_with_gradients(gemm(x, narrow, scale_b=scale), x @ (wide * scale.repeat_interleave(32, 0)), (x,))


def test_grouped_rows_have_gradients(leaf, device):
    offsets = torch.tensor([2, 2, 5], dtype=torch.int32, device=device)

    def experts(a, b, bias):
        return grouped_gemm(a, b, offsets=offsets, bias=bias, alpha=2.0, activation="tanh")

    assert gradcheck(experts, (leaf(6, 3), leaf(3, 3, 2), leaf(3, 2)))


@pytest.mark.parametrize(
    "what, options",
    [
        ("scale_a", lambda leaf: {"scale_a": leaf(3, 1)}),
        ("scale_out", lambda leaf: {"scale_out": leaf()}),
        ("aux", lambda leaf: {"extras": Extras(aux=leaf(3, 2), gradient=True)}),
        ("dgelu_tanh", lambda leaf: {"activation": "dgelu_tanh"}),
        ("precision", lambda leaf: {"precision": "bf16"}),
        ("an output", lambda leaf: {"out_dtype": torch.float8_e4m3fn}),
    ],
)
def test_a_missing_gradient_is_named(leaf, what, options):
    leaf = partial(leaf, dtype=torch.float32)
    out = gemm(leaf(3, 4), leaf(4, 2), **options(leaf))
    with pytest.raises(NotImplementedError, match=f"no gradient for .*{what}"):
        out.float().sum().backward()


@pytest.mark.parametrize("activation", [None, "relu"])
def test_a_gradient_of_lazy_zeros_has_no_address(leaf, activation):
    """abs's second derivative is such a tensor."""

    def penalty(layer):
        (slope,) = torch.autograd.grad(layer(x, weight).abs().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), weight)

    x, weight = leaf(4, 16, dtype=torch.float32), leaf(8, 16, dtype=torch.float32)
    due = penalty(lambda *given: F.relu(F.linear(*given)) if activation else F.linear(*given))
    assert_close(penalty(partial(linear, activation=activation, backend="triton")), due, rtol=1e-5, atol=1e-4)


def test_a_wrapped_tensor_as_a_gradient_or_in_a_list(leaf):
    x, weight, grad = (leaf(*shape, dtype=torch.float32) for shape in ((4, 16), (8, 16), (4, 8)))
    pair = TwoTensor(grad.detach(), 2 * grad.detach())
    (found,) = torch.autograd.grad(linear(x, weight, backend="triton"), x, pair)
    assert_close((found.a, found.b), (grad @ weight, 2 * grad @ weight))
    with torch.no_grad():
        assert_close(grouped_gemm([pair], [weight], backend="triton")[0].b, 2 * grad @ weight)
        assert grouped_gemm([grad.to("meta")], [weight.to("meta")])[0].shape == (4, 16)


@pytest.mark.parametrize("options", [{}, {"alpha": 2.0, "activation": "silu"}])
def test_a_vectorised_jacobian(leaf, options):
    a, b, jacobian = leaf(2, 3, 4), leaf(4, 2), partial(torch.autograd.functional.jacobian, partial(gemm, **options))
    assert_close(jacobian((a, b), vectorize=True), jacobian((a, b)))


@pytest.mark.parametrize("name", ["alpha", "scale_a", "scale_b", "scale_out"])
@pytest.mark.parametrize(("factor", "size", "value"), [(2**-9, 256, 256), (2**-20, 2**-6, 2**15), (2**12, 64, 2**-10)])
def test_fp16_gradients_keep_their_range_around_a_factor(device, name, factor, size, value):
    a, b = (torch.full((16, 16), value, device=device).half().requires_grad_() for _ in range(2))
    out = gemm(a, b, **{name: torch.tensor(float(factor), device=device)})
    for found in torch.autograd.grad(out, (a, b), torch.full_like(out, size)):
        assert_close(found, (16 * size * factor * a.double()).half(), rtol=0, atol=0)


def test_fp32_operands_keep_fp32_gradients_under_an_fp16_output(leaf):
    a, b = leaf(3, 4, dtype=torch.float32), leaf(4, 2, dtype=torch.float32)
    (found,) = torch.autograd.grad(gemm(a, b, out_dtype=torch.float16, scale_out=0.5).sum(), a)
    assert_close(found, 0.5 * b.sum(1).expand(3, 4))


def test_gradients_with_a_precision_that_rounds_nothing_and_a_vector_alpha(leaf):
    a, b = leaf(3, 4, dtype=torch.bfloat16), leaf(4, 2, dtype=torch.bfloat16)
    assert_same_with_gradients(gemm(a, b, precision="bf16"), gemm(a, b), (a, b))
    assert gradcheck(lambda x, y, alpha: gemm(x, y, alpha=alpha), (leaf(4), leaf(4), leaf(1)))


def test_out_is_refused_under_autograd(leaf):
    a, b, out = leaf(3, 4), leaf(4, 2), leaf(3, 2).detach()
    with pytest.raises(ValueError, match="out= does not go with autograd"):
        gemm(a, b, out=out)
    with torch.no_grad():
        assert gemm(a, b, out=out) is out
