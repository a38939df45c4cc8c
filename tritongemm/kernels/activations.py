"""The activations. Each takes the values and the arguments (p, q), and passes NaN on as torch does."""

import triton
import triton.language as tl

_GELU_SLOPE = tl.constexpr(1.5957691216057308)  # 2 * sqrt(2 / pi), since 1 + tanh(u) = 2 * sigmoid(2u)
_GELU_CUBIC = tl.constexpr(0.044715)


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    root = tl.rsqrt(1 + tl.exp2(x * -1.4426950408889634))  # one instruction, where a division is several
    return root * root


@triton.jit
def _gelu_gate(x: tl.tensor) -> tl.tensor:
    return _sigmoid(x * (_GELU_SLOPE + _GELU_SLOPE * _GELU_CUBIC * x * x))


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    # Near zero the usual form cancels. The series is exact to the type's last bit up to the limit.
    square = x * x
    series = x + x * square * (-1 / 3 + square * (2 / 15 + square * (-17 / 315 + square * (62 / 2835))))
    return tl.where(tl.abs(x) < (0.03 if x.dtype.is_fp64() else 0.3), series, 2 * _sigmoid(2 * x) - 1)


@triton.jit
def activate(x: tl.tensor, name: tl.constexpr, args: tl.tuple) -> tl.tensor:
    if name == "abs":
        y = tl.abs(x)
    elif name == "clamp":
        y = tl.where(x < args[0], args[0], x)
        y = tl.where(y > args[1], args[1], y)
    elif name == "clipped_relu":
        y = tl.where(x <= args[0], 0.0, tl.where(x > args[1], args[1], x))
    elif name == "dgelu_tanh":
        gate = _gelu_gate(x)
        bump = x * gate * (1 - gate) * _GELU_SLOPE  # zero long before x * x overflows
        y = gate + bump + bump * x * x * (3 * _GELU_CUBIC)
    elif name == "drelu":
        y = (x > 0).to(x.dtype)
    elif name == "exp":
        y = tl.exp(x)
    elif name == "gelu":
        y = 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))
    elif name == "gelu_scaling":
        y = args[0] * x * _gelu_gate(x)
    elif name == "gelu_tanh":
        y = x * _gelu_gate(x)
    elif name == "leaky_relu":
        y = tl.where(x > 0, x, x * args[0])
    elif name == "relu":
        y = tl.where(x < 0, 0.0, x)
    elif name == "sigmoid":
        y = _sigmoid(x)
    elif name == "silu":
        y = x * _sigmoid(x)
    elif name == "swish":
        y = x * _sigmoid(args[0] * x)
    else:
        tl.static_assert(name == "tanh")
        y = args[1] * _tanh(args[0] * x)
    return y
