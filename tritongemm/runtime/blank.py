"""A problem's arguments, with their tensors laid out but not filled. On the meta device they cost nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tritongemm.core import DType, Problem, Scale, Storage
from tritongemm.core.tiling import cdiv
from tritongemm.runtime.arguments import Arguments, Extras, torch_dtype
from tritongemm.runtime.call import Call
from tritongemm.runtime.checks import tensors_of
from tritongemm.runtime.copies import through_copies, with_changes
from tritongemm.runtime.describe import NeedsCopies, describe
from tritongemm.runtime.lists import describe_list, members_of
from tritongemm.runtime.packed import Packed

Allocator = Callable[[str, int, torch.dtype], Tensor]  # from an argument's name, a count and a type to a flat tensor
_DENSE = Storage()


def on_device(device: torch.device | str) -> Allocator:
    return lambda _, count, dtype: torch.empty(count, dtype=dtype, device=device)


def blank_arguments(problem: Problem, allocate: Allocator | None = None, **numbers: Any) -> Arguments:
    """`out` is given too. `numbers` are alpha, beta and activation_args. For a list, each tensor is a tuple."""
    allocate = allocate or on_device("meta")
    if not problem.members:
        if problem.type.epilogue.alpha_vector:
            numbers.pop("alpha", None)  # the vector stands in its place
        return with_changes(_single(problem, allocate), numbers)
    single = replace(problem, type=replace(problem.type, grouping=None), batch=1, members=())
    members = [blank_arguments(replace(single, m=m, n=n, k=k), allocate, **numbers) for m, n, k in problem.members]
    tensors = [tensors_of(member) for member in members]
    return with_changes(members[0], {name: tuple(member[name] for member in tensors) for name in tensors[0]})


def call_of(arguments: Arguments) -> Call:
    """The Call that `gemm` would plan: for a list too, and after any copies."""
    if type(arguments.a) is tuple:
        return describe_list(members_of(arguments))[0]
    try:
        return describe(arguments)
    except NeedsCopies:
        return call_of(_after_copies(arguments))


def _on_meta(x: Any) -> Any:
    if isinstance(x, Packed):
        return Packed(_on_meta(x.data), x.dtype, x.axis)
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def _after_copies(arguments: Arguments) -> Arguments:
    """The call as it is once `gemm` has made its copies; on the meta device, none is really made."""
    simpler: list[Arguments] = []
    unreal = with_changes(arguments, {name: _on_meta(x) for name, x in tensors_of(arguments).items()})
    through_copies(unreal, simpler.append)  # type: ignore[arg-type]
    return simpler[0]


def _single(problem: Problem, allocate: Allocator) -> Arguments:
    kind, epilogue, (m, n, k) = problem.type, problem.type.epilogue, (problem.m, problem.n, problem.k)
    batch = (problem.matrices,) if problem.matrices != 1 else ()
    b_batch = (problem.batch,) if kind.grouping else batch
    real = DType.FP64 if kind.out.real is DType.FP64 else DType.FP32

    def matrix(
        name: str, dtype: DType, shape: tuple[int, ...], storage: Storage = _DENSE, row_major: bool = True
    ) -> Any:
        *front, outer, inner = shape if row_major else (*shape[:-2], shape[-1], shape[-2])
        bits = min(dtype.bits, 8)  # packed values are counted in bytes
        if inner * bits % 8:
            raise ValueError(f"{name} has {inner} values of {dtype} in a row, which is no whole number of bytes")
        leading = max(storage.leading, inner) * bits // 8
        between, offset = storage.batch_stride * bits // 8 or outer * leading, storage.offset * bits // 8
        count = (front[0] - 1) * between + outer * leading if front and front[0] else outer * leading
        flat = allocate(name, offset + count, torch_dtype(dtype))[offset:]
        x: Any = flat.as_strided((*front, outer, inner * bits // 8), (*[between] * len(front), leading, 1))
        x = Packed(x, dtype) if dtype.is_packed else x
        return x if row_major else x.mT

    def vector(name: str, axis: str | None, dtype: DType, front: tuple[int, ...] = ()) -> Any:
        if axis is None:
            return None
        x = matrix(name, dtype, (*front, 1, m if axis == "m" else n))
        return x.mT if axis == "m" else x if front else x[0]

    def scale(name: str, grid: Scale | None, rows: int, front: tuple[int, ...]) -> Any:
        if grid is None or not (grid.rows or grid.k):
            return grid and matrix(name, grid.dtype, (1, 1))
        counts = cdiv(rows, grid.rows) if grid.rows else 1, cdiv(k, grid.k) if grid.k else 1
        x = matrix(name, grid.dtype, (*front, *counts))
        return x if name == "scale_a" else x.mT

    a, b = (
        matrix("a", kind.a, (*batch, m, k), problem.a, kind.a_along_k),
        matrix("b", kind.b, (*b_batch, k, n), problem.b, not kind.b_along_k),
    )
    bias_type, grad_length = epilogue.bias_dtype or kind.out, m if epilogue.bias_grad == "a" else n
    extras = Extras(
        scale_c=matrix("scale_c", real, (1, 1)) if epilogue.scale_c else None,
        aux=matrix("aux", kind.out, (*batch, m, n)) if epilogue.aux else None,
        gradient=epilogue.gradient,
        amax=matrix("amax", DType.FP32, (1, 1)) if epilogue.amax else None,
        bias_grad=matrix("bias_grad", bias_type, (*batch, 1, grad_length))[..., 0, :] if epilogue.bias_grad else None,
        bias_source=epilogue.bias_grad or "out",
    )
    return Arguments(
        a.conj() if kind.conjugate_a else a,
        b.conj() if kind.conjugate_b else b,
        matrix("c", kind.out, (*batch, m, n), problem.c) if epilogue.c else None,
        alpha=vector("alpha", epilogue.alpha_vector, real) if epilogue.alpha_vector else 1.0,
        bias=vector("bias", epilogue.bias, bias_type, b_batch if epilogue.bias_batched else ()),
        activation=epilogue.activation,
        scale_a=scale("scale_a", kind.scale_a, m, batch),
        scale_b=scale("scale_b", kind.scale_b, n, b_batch),
        scale_out=matrix("scale_out", real, (1, 1)) if epilogue.scale_out else None,
        out=matrix("out", kind.out, (*batch, m, n), problem.out),
        precision=(kind.round_a or kind.a, kind.round_b or kind.b),
        extras=extras,
        offsets=allocate("offsets", problem.batch, torch.int32) if kind.grouping == "rows" else None,
    )
