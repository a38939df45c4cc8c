"""The calls that need a copy first: batches that no single stride walks, and outputs that overlap inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tritongemm.runtime.arguments import Arguments, Extras
from tritongemm.runtime.checks import result_shape, roundings, tensors_of
from tritongemm.runtime.describe import scales_first
from tritongemm.runtime.packed import Packed


def _written(arguments: Arguments) -> dict[str, Tensor]:
    extras = arguments.extras
    named = {"out": arguments.out, "aux": None if extras.gradient else extras.aux}
    named |= {"amax": extras.amax, "bias_grad": extras.bias_grad}
    return {name: x for name, x in named.items() if x is not None}


def _bytes(x: Any) -> range:
    x = x.data if type(x) is Packed else x
    last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return range(x.data_ptr(), x.data_ptr() + (last + 1) * x.element_size() if x.numel() and not x.is_meta else 0)


def overlaps_an_input(arguments: Arguments) -> bool:
    """Whether an output's bytes reach into another tensor's. `out=c` is safe: a tile reads its c before it stores."""
    if arguments.out is None and arguments.extras.aux is arguments.extras.amax is arguments.extras.bias_grad is None:
        return False
    tensors = tensors_of(arguments)
    spans = {name: _bytes(x) for name, x in tensors.items()}
    for name, x in _written(arguments).items():
        for other, span in spans.items():
            in_place = (name, other) == ("out", "c") and span == spans[name] and x.stride() == tensors[other].stride()
            if other != name and not in_place and max(span.start, spans[name].start) < min(span.stop, spans[name].stop):
                return True
    return False


def overlaps_another_member(members: list[Arguments]) -> bool:
    """Whether one member of a list writes bytes that another reads."""
    if not any(map(_written, members)):
        return False
    spans = sorted(
        (span.start, span.stop, index, name in written)
        for index, (member, written) in enumerate(zip(members, map(_written, members), strict=True))
        for name, x in tensors_of(member).items()
        if (span := _bytes(x))
    )
    begun: dict[bool, list[tuple[int, int]]] = {False: [], True: []}  # the reads and the writes: their ends and members
    for start, stop, index, writes in spans:
        begun[not writes] = [(end, other) for end, other in begun[not writes] if end > start]
        if any(other != index for _, other in begun[not writes]):
            return True
        begun[writes].append((stop, index))
    return False


def with_changes(arguments: Arguments, changes: dict[str, Any]) -> Arguments:
    """Replace arguments by name, those in `extras` too."""
    extras = arguments.extras._replace(**{name: x for name, x in changes.items() if name in Extras._fields})
    return arguments._replace(extras=extras, **{name: x for name, x in changes.items() if name not in Extras._fields})


def _with_one_batch_stride(x: Any, batch: tuple[int, ...], own_dimensions: int) -> Any:
    if type(x) is Packed:
        data = x.data if x.data.stride(x.axis) == 1 else x.data.movedim(x.axis, -1).contiguous().movedim(-1, x.axis)
        return Packed(_with_one_batch_stride(data, batch, own_dimensions), x.dtype, x.axis)
    x = x.clone() if x._is_zerotensor() else x.resolve_neg()
    if x.ndim <= own_dimensions or len(batch) < 2:
        return x
    return x.expand(*batch, *x.shape[x.ndim - own_dimensions :]).flatten(0, len(batch) - 1).unflatten(0, batch)


def through_copies(arguments: Arguments, run: Callable[[Arguments], Tensor]) -> Tensor:
    shape, written = result_shape(arguments), _written(arguments)
    result_dimensions = (arguments.a.ndim > 1) + (arguments.b.ndim > 1)
    batch = shape[: len(shape) - result_dimensions]
    changes: dict[str, Any] = {}
    for name, x in tensors_of(arguments).items():
        if name in written:
            changes[name] = torch.empty(x.shape, dtype=x.dtype, device=x.device)
        elif name == "offsets":
            changes[name] = x.contiguous()
        else:
            changes[name] = _with_one_batch_stride(
                x, batch, 2 if name in ("a", "b", "scale_a", "scale_b") else result_dimensions
            )
    for name, rounding in zip(("scale_a", "scale_b"), roundings(arguments), strict=True):
        if scales_first(rounding) and name not in changes and (number := getattr(arguments, name)) is not None:
            changes[name] = torch.full((), number, dtype=torch.float32, device=arguments.a.device)
    result = run(with_changes(arguments, changes))
    for name, x in written.items():
        x.copy_(changes[name])
    return written.get("out", result)
