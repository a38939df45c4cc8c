"""From sums to output values, for every kernel."""

import triton
import triton.language as tl

from tritongemm.kernels.activations import activate
from tritongemm.kernels.layouts import in_layout_of
from tritongemm.kernels.memory import as_stored, load, store
from tritongemm.kernels.overlap import await_inputs
from tritongemm.kernels.parameters import Epilogue, View, given
from tritongemm.kernels.schedule import Work


@triton.jit
def _times(x: tl.tensor, number: tl.tuple) -> tl.tensor:
    """Multiply by a real number, or by a complex one where columns alternate between real and imaginary parts."""
    if len(number) == 2:
        real, imaginary = tl.split(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))
        parts = tl.join(real * number[0] - imaginary * number[1], real * number[1] + imaginary * number[0])
        x = in_layout_of(tl.reshape(parts, x.shape), x)
    else:
        x *= number[0]
    return x


@triton.jit
def _read(view: View, work: Work, rows: tl.tensor, columns: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return load(view, work.batch, rows, columns, work.m, work.n).to(dtype)


@triton.jit
def _scaled(x: tl.tensor, scale: View, work: Work, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    if given(scale):
        x *= _read(scale, work, rows, columns, x.dtype)
    return x


@triton.jit
def finish(sums: tl.tensor, rows: tl.tensor, columns: tl.tensor, work: Work, epilogue: Epilogue) -> tl.tensor:
    """The output's values, rounded once and ready to store. Writes aux and amax."""
    dtype: tl.constexpr = epilogue.dtype
    x = sums.to(dtype)
    if given(epilogue.units):
        x *= _read(epilogue.units[0], work, rows, columns, dtype) * _read(epilogue.units[1], work, rows, columns, dtype)
    x = _scaled(x, epilogue.scale_a, work, rows, columns)
    x = _scaled(x, epilogue.scale_b, work, rows, columns)
    x = _scaled(x, epilogue.alpha_vector, work, rows, columns)
    if given(epilogue.alpha):
        x = _times(x, epilogue.alpha)
    if given(epilogue.c):
        c = _read(epilogue.c, work, rows, columns, dtype)
        x += _times(_scaled(c, epilogue.scale_c, work, rows, columns), epilogue.beta)
    if given(epilogue.bias):
        x += _read(epilogue.bias, work, rows, columns, dtype)

    if epilogue.gradient:
        aux = _read(epilogue.aux, work, rows, columns, dtype)
        x *= aux if not given(epilogue.activation) else activate(aux, epilogue.activation, epilogue.activation_args)
    else:
        if given(epilogue.aux):
            store(epilogue.aux, as_stored(epilogue.aux, x), work.batch, rows, columns, work.m, work.n)
        if given(epilogue.activation):
            x = activate(x, epilogue.activation, epilogue.activation_args)

    if given(epilogue.amax):
        # Magnitudes order as their bits do, with NaN on top.
        bits = x.to(tl.float32).to(tl.int32, bitcast=True) & 0x7FFFFFFF
        tl.atomic_max(epilogue.amax, tl.max(tl.where((rows < work.m) & (columns < work.n), bits, 0)))
    x = _scaled(x, epilogue.scale_out, work, rows, columns)
    if given(epilogue.gamma):
        x = _times(x, epilogue.gamma)
    return as_stored(epilogue.out, x)


@triton.jit
def sum_rows(
    source: View, out: View, m: tl.tensor, n: tl.tensor, block_m: tl.constexpr, block_n: tl.constexpr,
    dtype: tl.constexpr, dependent: tl.constexpr,
) -> None:  # fmt: skip
    """The bias gradient: the sum of each row of `source`, in a fixed order."""
    await_inputs(dependent)
    strips = tl.cdiv(m, block_m)
    batch = tl.program_id(0) // strips
    rows = (tl.program_id(0) % strips * block_m + tl.arange(0, block_m))[:, None]
    columns = tl.arange(0, block_n)[None, :]
    sums = tl.full((block_m, block_n), 0, dtype)
    for first in range(0, n, block_n):
        sums += load(source, batch, rows, first + columns, m, n).to(dtype)
    store(out, as_stored(out, tl.sum(sums, 1, keep_dims=True)), batch, rows, tl.arange(0, 1)[None, :], m, 1)
