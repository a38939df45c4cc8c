"""Many GEMMs in one launch."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from tritongemm.runtime.arguments import Arguments, check_names
from tritongemm.runtime.lists import members_of, run_list
from tritongemm.runtime.routing import needs_torch, route


def grouped_gemm(
    a: Any, b: Any, c: Any = None, *, offsets: Tensor | None = None, backend: str = "auto", **options: Any
) -> Any:
    """`gemm` for several problems at once; `options` are gemm's.

    With lists `a` and `b` it returns a list. Any other tensor argument is a list too, or one tensor that all share.
    They run one by one where autograd, autocast or a tracer has to see them, or where one reads what another writes.

    With `offsets`, as in a mixture of experts: a is (M, K), b is (G, K, N), and the int32 offsets[g] is where group g's
    rows end. The offsets stay on the GPU. A bias is (N,) or (G, N), and a scale of b may have G in front. Rows past the
    last offset count as zeros.
    """
    check_names("grouped_gemm", options)
    if offsets is None:
        if not isinstance(a, (list, tuple)):
            raise TypeError(f"a is a {type(a).__name__}: grouped_gemm takes lists, or tensors with offsets")
        arguments = Arguments(tuple(a), b, c, **options)
        if any([needs_torch(member) for member in members_of(arguments)]):  # noqa: C419 (Dynamo traces only a list)
            return [route(member, backend) for member in members_of(arguments)]
        return run_list(arguments, backend)
    if isinstance(bias := options.get("bias"), Tensor) and bias.ndim == 2:
        options["bias"] = bias[:, None]
    return route(Arguments(a, b, c, offsets=offsets, **options), backend)
