"""`torch.ops.tritongemm.gemm`: the form in which tracers, dispatch modes and function transforms see a call."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tritongemm.runtime import dispatch, execution, gradients
from tritongemm.runtime.arguments import Arguments, Extras, torch_dtype
from tritongemm.runtime.checks import check, out_type
from tritongemm.runtime.packed import Packed, as_operand
from tritongemm.runtime.reference import groups_of

_FACTORS = ("alpha", "beta", "scale_a", "scale_b", "scale_out", "scale_c")
_TENSORS = 11  # the leading fields of Flat

_library = torch.library.Library("tritongemm", "DEF")
_library.define(
    "gemm(Tensor a, Tensor b, Tensor? bias=None, Tensor? c=None, Tensor? alpha=None, Tensor? scale_a=None, "
    "Tensor? scale_b=None, Tensor? scale_out=None, Tensor? scale_c=None, Tensor? gradient_of=None, "
    "Tensor? offsets=None, float[]? numbers=None, str? activation=None, float[]? activation_args=None, "
    "ScalarType? out_dtype=None, str? precision=None, str backend='auto', str? packing_a=None, str? packing_b=None, "
    "bool for_backward=True, ScalarType? aux_dtype=None, bool amax=False, ScalarType? bias_grad_dtype=None, "
    "str bias_source='out') -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag,),
)


class Flat(NamedTuple):
    """The operator's arguments. It writes to none: it returns the output, then aux, amax and bias_grad if asked."""

    a: Tensor
    b: Tensor
    bias: Tensor | None = None
    c: Tensor | None = None
    alpha: Tensor | None = None
    scale_a: Tensor | None = None
    scale_b: Tensor | None = None
    scale_out: Tensor | None = None
    scale_c: Tensor | None = None
    gradient_of: Tensor | None = None  # aux, where it is read
    offsets: Tensor | None = None
    numbers: Any = None  # each of _FACTORS where it is no tensor, and then the imaginary parts of alpha and beta
    activation: str | None = None
    activation_args: Any = None
    out_dtype: torch.dtype | None = None
    precision: str | None = None  # a pair has a comma
    backend: str = "auto"
    packing_a: str | None = None  # the type and the axis, as in "fp6,-1"
    packing_b: str | None = None
    for_backward: bool = True  # return aux wherever there is an activation
    aux_dtype: torch.dtype | None = None
    amax: bool = False
    bias_grad_dtype: torch.dtype | None = None
    bias_source: str = "out"

    @property
    def returns_aux(self) -> bool:
        return self.gradient_of is None and bool(self.aux_dtype or (self.for_backward and self.activation))


def flatten(arguments: Arguments, backend: str, for_backward: bool) -> Flat:
    extras, precision, out_dtype = arguments.extras, arguments.precision, arguments.out_dtype
    # What the operator's arguments cannot say never reaches its own checks.
    if isinstance(arguments.beta, Tensor) or (extras.gradient and extras.aux is None):
        check(arguments)
    differs = arguments.out is not None and arguments.out.dtype != out_dtype
    if out_dtype is not None and (differs or not isinstance(out_dtype, torch.dtype)):
        out_dtype = torch_dtype(out_type(arguments))
    factors = [arguments.alpha, arguments.scale_a, arguments.scale_b, arguments.scale_out, extras.scale_c]
    numbers = [1.0 if x is None or isinstance(x, Tensor) else x for x in (factors[0], arguments.beta, *factors[1:])]
    imaginary = [x.imag if isinstance(x, complex) else 0.0 for x in numbers[:2]]
    if isinstance(precision, (tuple, list)):
        precision = ",".join([f"{each or ''}" for each in precision])
    a, b = arguments.a, arguments.b
    alpha, scale_a, scale_b, scale_out, scale_c = [x if isinstance(x, Tensor) else None for x in factors]
    packing_a, packing_b = [f"{x.dtype.value},{x.axis}" if isinstance(x, Packed) else None for x in (a, b)]
    return Flat(
        a=a.data if isinstance(a, Packed) else a,
        b=b.data if isinstance(b, Packed) else b,
        bias=arguments.bias,
        c=arguments.c,
        alpha=alpha,
        scale_a=scale_a,
        scale_b=scale_b,
        scale_out=scale_out,
        scale_c=scale_c,
        gradient_of=extras.aux if extras.gradient else None,
        offsets=arguments.offsets,
        numbers=[x.real if isinstance(x, complex) else x for x in numbers] + imaginary,
        activation=arguments.activation,
        activation_args=list(extras.activation_args) or None,
        out_dtype=out_dtype if arguments.out is None else arguments.out.dtype,
        precision=None if precision is None else f"{precision}",
        backend=backend,
        packing_a=packing_a,
        packing_b=packing_b,
        for_backward=for_backward,
        aux_dtype=None if extras.aux is None or extras.gradient else extras.aux.dtype,
        amax=extras.amax is not None,
        bias_grad_dtype=None if extras.bias_grad is None else extras.bias_grad.dtype,
        bias_source=extras.bias_source,
    )


def _inputs(flat: Flat) -> Arguments:
    def operand(x: Tensor, packing: str | None) -> Any:
        dtype, _, axis = (packing or "").partition(",")
        return Packed(x, dtype, int(axis)) if packing else as_operand(x)  # type: ignore[arg-type]

    factors: dict[str, Any] = {"alpha": 1.0, "beta": 1.0}
    numbers = flat.numbers or ()
    factors |= {name: x for name, x in zip(_FACTORS, numbers, strict=False) if x != 1}
    factors |= {name: factors[name] + x * 1j for name, x in zip(_FACTORS, numbers[len(_FACTORS) :], strict=False) if x}
    factors |= {name: x for name in _FACTORS if (x := getattr(flat, name, None)) is not None}
    extras = Extras(tuple(flat.activation_args or ()), factors.pop("scale_c", None), flat.gradient_of)
    return Arguments(
        operand(flat.a, flat.packing_a),
        operand(flat.b, flat.packing_b),
        flat.c,
        bias=flat.bias,
        activation=flat.activation,
        out_dtype=flat.out_dtype,
        precision=tuple(flat.precision.split(",")) if flat.precision and "," in flat.precision else flat.precision,
        extras=extras._replace(gradient=flat.gradient_of is not None, bias_source=flat.bias_source),
        offsets=flat.offsets,
        **factors,
    )


def unflatten(*given: Any) -> tuple[Arguments, list[Tensor]]:
    """The operator's call, and the new tensors that it writes beside the output."""
    flat = Flat(*given)
    arguments, sides = _inputs(flat), {}
    if not (flat.returns_aux or flat.amax or flat.bias_grad_dtype):
        return arguments, []
    shape = check(arguments)
    if flat.returns_aux:
        sides["aux"] = flat.a.new_empty(shape, dtype=flat.aux_dtype or torch_dtype(out_type(arguments)))
    if flat.amax:
        sides["amax"] = flat.a.new_empty((), dtype=torch.float32)
    if flat.bias_grad_dtype:
        length = shape[-2:-1] if flat.bias_source == "a" else shape[-1:]
        sides["bias_grad"] = flat.a.new_empty((*shape[:-2], *length), dtype=flat.bias_grad_dtype)
    return arguments._replace(extras=arguments.extras._replace(**sides)), list(sides.values())  # type: ignore[arg-type]


def _run(*given: Any) -> list[Tensor]:
    arguments, sides = unflatten(*given)
    with torch._C._DisableAutocast():
        return [execution.run(arguments, Flat(*given).backend), *sides]


def _shapes_only(*given: Any) -> list[Tensor]:
    arguments, sides = unflatten(*given)
    execution.check_backend(Flat(*given).backend)
    return [given[0].new_empty(check(arguments), dtype=torch_dtype(out_type(arguments))), *sides]


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    flat = Flat(*inputs)
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[1 + flat.returns_aux :])
    kept = flat._replace(bias=None, c=None)
    ctx.save_for_backward(*kept[:_TENSORS], output[1] if flat.returns_aux else None)
    ctx.options, ctx.per_group = flat[_TENSORS:], [x is not None and x.ndim == 3 for x in flat[2:5]]


def _backward(ctx: Any, grads: Any) -> tuple[Tensor | None, ...]:
    *tensors, aux = ctx.saved_tensors
    flat, count = Flat(*tensors, *ctx.options), len(gradients.DIFFERENTIABLE)
    needs = [need is True for need in (*ctx.needs_input_grad, *[False] * count)[:_TENSORS]]
    for name, needed in zip(Flat._fields[count:], needs[count:], strict=False):
        if needed:
            raise gradients.no_gradient(f"{name.replace('gradient_of', 'aux')}; detach it")
    arguments = _inputs(flat)
    forms = gradients.Forms(flat.a.ndim, flat.b.ndim, flat.a.dtype, flat.b.dtype, not flat.b.is_contiguous())
    found = gradients.gradients(arguments, forms, needs, flat.backend, aux, *grads[: 1 + (aux is not None)])
    for index, per_group in enumerate(ctx.per_group, 2):
        if per_group and flat.offsets is not None and (rows := found[index]) is not None:
            found[index] = _by_group(rows, flat.offsets)
    return (*found, *[None] * len(Flat._fields))[: len(ctx.needs_input_grad)]


def _by_group(rows: Tensor, offsets: Tensor) -> Tensor:
    """The gradient of a (G, 1, N) bias, from each row's."""
    members = F.one_hot(groups_of(torch.arange(len(rows), device=rows.device), offsets), len(offsets)).to(rows.dtype)
    return dispatch.gemm(members.mT, rows, precision="fp32")[:, None]


def _batched(info: Any, dims: Any, *given: Any) -> tuple[list[Tensor], list[int]]:
    """vmap's rule: one call with the mapped axis as a further batch, or a loop where that would mean something else."""
    flat, dims = Flat(*given), [dim if isinstance(dim, int) else None for dim in dims]
    moved = [x if dim is None else x.movedim(dim, 0) for x, dim in zip(given, dims, strict=True)]
    a_rank, b_rank = (x.ndim - (dim is not None) for x, dim in zip(given[:2], dims, strict=False))
    if (
        min(a_rank, b_rank) < 2
        or dims[0] is dims[1] is None
        or any(dim is not None for dim in dims[4:])
        or any(x is not None for x in (flat.offsets, flat.gradient_of, flat.packing_a, flat.packing_b))
        or flat.amax
    ):
        if not info.batch_size:  # one call gives the shapes
            moved = [x if dim is None else x.new_zeros(1, *x.shape[1:]) for x, dim in zip(moved, dims, strict=True)]
        calls = (
            [x if dim is None else x[i] for x, dim in zip(moved, dims, strict=True)]
            for i in range(max(info.batch_size, 1))
        )
        results = [
            torch.stack(each)[: info.batch_size] for each in zip(*(OPERATOR(*call) for call in calls), strict=True)
        ]
    else:
        rank = max(a_rank, b_rank) + 1
        padded = (
            x if dim is None else x[(slice(None), *[None] * (rank - x.ndim))]
            for x, dim in zip(moved, dims, strict=True)
        )
        results = OPERATOR(*padded)
    return results, [0] * len(results)


_library.impl("gemm", _run, "CompositeExplicitAutograd")
torch.library.register_fake("tritongemm::gemm", _shapes_only, lib=_library)
torch.library.register_autograd("tritongemm::gemm", _backward, setup_context=_keep, lib=_library)
torch.library.register_vmap("tritongemm::gemm", _batched, lib=_library)
OPERATOR = torch.ops.tritongemm.gemm.default


class Eager(torch.autograd.Function):
    """The operator's work and derivative, for when only autograd is watching. It is several times quicker to call."""

    @staticmethod
    def forward(ctx: Any, *given: Any) -> tuple[Tensor, ...]:
        outputs = tuple(_run(*given))
        _keep(ctx, given, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return _backward(ctx, grads)


class Transformable(torch.autograd.Function):
    """The operator as torch.func takes it. It also refuses the forward-mode tangents that the operator would drop."""

    generate_vmap_rule = True
    setup_context = staticmethod(_keep)
    backward = staticmethod(Eager.backward)

    @staticmethod
    def forward(*given: Any) -> tuple[Tensor, ...]:
        return tuple(OPERATOR(*given))

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise gradients.no_gradient("forward mode; use reverse mode")


@torch.library.custom_op("tritongemm::group_products", mutates_args=())
def group_products(a: Tensor, grad: Tensor, offsets: Tensor, precision: str | None, backend: str) -> Tensor:
    """a.mH @ grad over each group's rows. Here the groups lie along K, so the host has to read the offsets."""
    out, ends = _group_products_shape(a, grad, offsets, precision, backend), offsets.clamp(min=0).tolist()
    for group, start, end in zip(out, [0, *ends], ends, strict=False):
        execution.run(Arguments(a[start:end].mH, grad[start:end], out=group, precision=precision), backend)
    return out


def _group_products_shape(a: Tensor, grad: Tensor, offsets: Tensor, precision: str | None, backend: str) -> Tensor:
    return grad.new_empty((offsets.shape[0], a.shape[1], grad.shape[1]))


group_products.register_fake(_group_products_shape)
