"""Many GEMMs in one launch."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from tritongemm.runtime.arguments import Arguments
from tritongemm.runtime.dispatch import dispatch
from tritongemm.runtime.lists import run_list


def grouped_gemm(
    a: Any, b: Any, c: Any = None, *, offsets: Tensor | None = None, backend: str = "auto", **options: Any
) -> Any:
    """`gemm` for several problems at once; `options` are gemm's.

    With lists `a` and `b` it returns a list. Any other tensor argument is a list too, or one tensor that all share.

    With `offsets`, as in a mixture of experts: a is (M, K), b is (G, K, N), and the int32 offsets[g] is where group g's
    rows end. The offsets stay on the GPU. A bias is (N,) or (G, N), and a scale of b may have G in front. Rows past the
    last offset count as zeros.
    """
    if unknown := options.keys() - Arguments._fields:
        raise TypeError(f"grouped_gemm has no argument {unknown.pop()!r}")
    if offsets is None:
        if not isinstance(a, (list, tuple)):
            raise TypeError(f"a is a {type(a).__name__}: grouped_gemm takes lists, or tensors with offsets")
        return run_list(Arguments(tuple(a), b, c, **options), backend)
    if isinstance(bias := options.get("bias"), Tensor) and bias.ndim == 2:
        options["bias"] = bias[:, None]
    return dispatch(Arguments(a, b, c, offsets=offsets, **options), backend)
