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
    rows end. The offsets stay on the GPU. A bias is (N,) or (G, N). A scale of b that starts with G, such as (G,),
    (G, N) or (G, K/128, N/128), is each group's own. Rows past the last offset count as zeros.
    """
    check_names("grouped_gemm", options)
    if offsets is None:
        if not isinstance(a, (list, tuple)):
            raise TypeError(f"a is a {type(a).__name__}: grouped_gemm takes lists, or tensors with offsets")
        arguments = Arguments(tuple(a), b, c, **options)
        if any([needs_torch(member) for member in members_of(arguments)]):  # noqa: C419 (Dynamo traces only a list)
            return [route(member, backend) for member in members_of(arguments)]
        return run_list(arguments, backend)
    return route(by_group(Arguments(a, b, c, offsets=offsets, **options)), backend)


def by_group(arguments: Arguments) -> Arguments:
    """Give a bias or a scale of b that has the groups in front all three dimensions, as the rest of a call takes it."""
    bias, scale, offsets = arguments.bias, arguments.scale_b, arguments.offsets
    if not isinstance(offsets, Tensor):
        return arguments
    if isinstance(bias, Tensor) and bias.ndim == 2:
        bias = bias[:, None]
    if isinstance(scale, Tensor) and scale.ndim in (1, 2) and scale.numel() > 1 and scale.shape[:1] == offsets.shape:
        scale = scale[:, None] if scale.ndim == 2 else scale[:, None, None]
    return arguments._replace(bias=bias, scale_b=scale)
