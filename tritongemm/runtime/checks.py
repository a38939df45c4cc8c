"""What makes a call bad, whatever its tensors' strides."""

from __future__ import annotations

from numbers import Number, Real
from typing import Any

import torch
from torch import Tensor

from tritongemm.core import ACTIVATIONS, DType
from tritongemm.core.dtypes import default_out_type
from tritongemm.runtime.arguments import Arguments, Extras, dtype_of
from tritongemm.runtime.devices import matmul_precision
from tritongemm.runtime.packed import Packed

MAX_SIZE = 2**31 - 2**12  # a tile's indices, which run past the edge, must fit in 32 bits
_NO_OPERAND = (DType.TF32, DType.E8M0, DType.INT32)
_OR_NUMBER = ("alpha", "scale_a", "scale_b", "scale_out", "scale_c")


def by_name(arguments: Arguments) -> dict[str, Any]:
    if not isinstance(arguments.extras, Extras):
        raise TypeError(f"extras must be a tritongemm.Extras, not {type(arguments.extras).__name__}")
    return arguments._asdict() | arguments.extras._asdict()


def tensors_of(arguments: Arguments) -> dict[str, Any]:
    """The arguments that are tensors, by name."""
    return {name: value for name, value in by_name(arguments).items() if isinstance(value, (Tensor, Packed))}


def type_of(name: str, x: Any) -> DType:
    try:
        return dtype_of(getattr(x, "dtype", x))
    except (ValueError, TypeError):
        raise TypeError(f"{name} has the type {getattr(x, 'dtype', x)}, which gemm does not take") from None


def out_type(arguments: Arguments) -> DType:
    if arguments.out is not None:
        if arguments.out_dtype not in (None, arguments.out.dtype):
            raise TypeError(f"out_dtype is {arguments.out_dtype}, but out is {arguments.out.dtype}")
        return type_of("out", arguments.out)
    if arguments.out_dtype is not None:
        return type_of("out_dtype", arguments.out_dtype)
    return default_out_type(type_of("a", arguments.a), type_of("b", arguments.b))


def torch_precision() -> str:
    return "tf32" if matmul_precision() == "tf32" else "fp32"


def roundings(arguments: Arguments) -> tuple[DType | None, DType | None]:
    """The narrower type that each operand is rounded to before the product, or None."""
    return roundings_of(arguments.precision, type_of("a", arguments.a), type_of("b", arguments.b))


def roundings_of(precision: Any, a: DType, b: DType) -> tuple[DType | None, DType | None]:
    precision = torch_precision() if precision is None else precision
    pair = precision if isinstance(precision, (tuple, list)) and len(precision) == 2 else (precision, precision)

    def rounding(stored: DType, name: Any) -> DType | None:
        try:
            asked = DType.parse(name or stored)
        except ValueError:
            raise ValueError(f"precision must be 'fp32', 'tf32', a narrower float type or None, not {name!r}") from None
        if asked is DType.TF32:
            return asked if stored is DType.FP32 else None
        if asked.bits >= stored.bits or stored.is_complex or (stored is DType.FP64 and asked is DType.FP32):
            return None
        if stored is DType.FP64 or asked.is_integer or asked is DType.E8M0:
            raise ValueError(f"precision {asked} is no type that {stored} operands can be rounded to")
        return asked

    return rounding(a, pair[0]), rounding(b, pair[1])


def result_shape(arguments: Arguments) -> tuple[int, ...]:
    """torch.matmul's, or (M, N) for groups of rows."""
    a, b = tuple(arguments.a.shape), tuple(arguments.b.shape)
    if not a or not b:
        raise ValueError(f"a and b need a dimension each, but their shapes are {a} and {b}")
    if a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ValueError(f"a has the shape {a} and b has {b}: their K differ")
    if arguments.offsets is not None:
        if len(a) != 2 or len(b) != 3 or tuple(arguments.offsets.shape) != b[:1] or b[0] == 0:
            shapes = f"{a}, {b} and {tuple(arguments.offsets.shape)}"
            raise ValueError(f"a, b and offsets must be (M, K), (G, K, N) and (G,) with G above 0, not {shapes}")
        return a[0], b[2]
    try:
        batch = tuple(torch.broadcast_shapes(a[:-2], b[:-2])) if len(a) > 2 and len(b) > 2 else a[:-2] + b[:-2]
    except RuntimeError:
        raise ValueError(f"a has the shape {a} and b has {b}: their batches do not broadcast") from None
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def check(arguments: Arguments) -> tuple[int, ...]:
    """Raise ValueError or TypeError for a bad call. Returns the result's shape."""
    _check_kinds(arguments)
    tensors = tensors_of(arguments)
    for name, x in tensors.items():
        if x.device != arguments.a.device:
            raise ValueError(f"{name} is on {x.device}, but a is on {arguments.a.device}")
        if isinstance(x, Tensor) and (x.layout != torch.strided or x.is_nested):
            raise TypeError(f"{name} is sparse or nested, and gemm takes dense tensors")
    _check_types(arguments, {name: type_of(name, x) for name, x in tensors.items()})
    _check_options(arguments)
    shape = result_shape(arguments)
    _check_outputs(arguments, shape)
    return shape


def _check_kinds(arguments: Arguments) -> None:
    named = by_name(arguments)
    kinds: dict[str, tuple[type, ...]] = {"a": (Tensor, Packed), "b": (Tensor, Packed), "beta": (Number,)}
    kinds["activation_args"] = tuple, list
    kinds |= dict.fromkeys(("c", "bias", "out", "offsets", "aux", "amax", "bias_grad"), (Tensor,))
    kinds |= dict.fromkeys(_OR_NUMBER, (Tensor, Number))
    for name, allowed in kinds.items():
        if not isinstance(named[name], allowed) and (named[name] is not None or name in ("a", "b", "alpha", "beta")):
            wanted = " or a ".join(kind.__name__ for kind in allowed)
            raise TypeError(f"{name} must be a {wanted}, not {type(named[name]).__name__}")
        if isinstance(value := named[name], Number) and not isinstance(value, Real):
            if not isinstance(value, complex):
                raise TypeError(f"{name} is a {type(value).__name__}; give a float or a complex")
            if not (name in ("alpha", "beta") and type_of("a", arguments.a).is_complex):
                raise TypeError(f"{name} is the complex number {value}; only alpha and beta of complex operands can be")


def _check_types(arguments: Arguments, types: dict[str, DType]) -> None:
    a, b, out = types["a"], types["b"], out_type(arguments)
    if a in _NO_OPERAND or b in _NO_OPERAND or ((a.is_complex or b.is_complex) and a is not b):
        raise TypeError(f"a is {a} and b is {b}, which gemm cannot multiply")
    if out.is_packed or out in (DType.TF32, DType.E8M0) or out.is_complex != a.is_complex:
        raise TypeError(f"the output cannot be {out} when a is {a} and b is {b}")
    for name, dtype in types.items():
        wanted = {"offsets": DType.INT32, "amax": DType.FP32}.get(name, dtype)
        if dtype is not wanted:
            raise TypeError(f"{name} must be {wanted}, not {dtype}")
        if name in ("a", "b", "offsets"):
            continue
        if a.is_complex and name not in ("c", "bias", "out"):
            raise TypeError(f"{name} cannot be a tensor when a and b are {a}")
        if dtype.is_complex != a.is_complex or dtype.is_packed or (dtype is DType.E8M0 and name not in _OR_NUMBER):
            raise TypeError(f"{name} cannot be {dtype} when a is {a} and b is {b}")
    if a.is_complex and arguments.activation:
        raise TypeError(f"activation {arguments.activation!r} is not defined when a and b are {a}")


def _check_options(arguments: Arguments) -> None:
    activation, extras = arguments.activation, arguments.extras
    if activation is not None and (not isinstance(activation, str) or activation not in ACTIVATIONS):
        raise ValueError(f"activation must be None or one of {', '.join(ACTIVATIONS)}, not {activation!r}")
    if len(extras.activation_args) > (most := len(ACTIVATIONS.get(activation or "", ()))):
        raise ValueError(f"activation_args is {extras.activation_args}, but activation {activation!r} takes {most}")
    if extras.gradient and extras.aux is None:
        raise ValueError("gradient needs aux, the input of the activation")
    if extras.bias_source not in ("a", "b", "out"):
        raise ValueError(f"bias_source must be 'a', 'b' or 'out', not {extras.bias_source!r}")
    scale = arguments.scale_a
    if isinstance(scale, Tensor) and scale.ndim == 1 and scale.numel() > 1 and arguments.a.ndim > 1:
        # Broadcasting would lay a scale for each row along K, where it can pass for blocks.
        raise ValueError(
            f"scale_a has the shape {tuple(scale.shape)}, which could lie along either axis of a's "
            f"{tuple(arguments.a.shape)}: give (M, 1) for rows, or blocks such as (1, K/128)"
        )
    roundings(arguments)


def _check_outputs(arguments: Arguments, shape: tuple[int, ...]) -> None:
    extras, wanted = arguments.extras, {"out": shape, "aux": shape}
    if extras.bias_grad is not None:
        if arguments.offsets is not None or arguments.a.ndim < 2 or arguments.b.ndim < 2:
            raise ValueError("bias_grad needs a and b to be matrices, and no offsets")
        wanted["bias_grad"] = (*shape[:-2], shape[-2 if extras.bias_source == "a" else -1])
    if extras.amax is not None and extras.amax.numel() != 1:
        raise ValueError(f"amax has the shape {tuple(extras.amax.shape)}, but takes one value")
    for name, x in tensors_of(arguments).items():
        if name in wanted and tuple(x.shape) != wanted[name]:
            raise ValueError(f"{name} has the shape {tuple(x.shape)}, but must have {wanted[name]}")
        written = name in wanted and not (name == "aux" and extras.gradient)
        if written and x.numel() and any(size > 1 and not step for size, step in zip(x.shape, x.stride(), strict=True)):
            raise ValueError(f"{name} has the strides {x.stride()}, so several of its elements are one")
