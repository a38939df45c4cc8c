"""A list of GEMMs in one launch. What differs between the members goes to the GPU as a table."""

from __future__ import annotations

from dataclasses import replace
from math import gcd
from typing import Any

import torch
from torch import Tensor

from tritongemm.core import Solution, Target
from tritongemm.runtime.arguments import Arguments, torch_dtype
from tritongemm.runtime.call import Call
from tritongemm.runtime.checks import by_name, check, out_type
from tritongemm.runtime.copies import overlaps_an_input, overlaps_another_member, with_changes
from tritongemm.runtime.describe import NeedsCopies, describe
from tritongemm.runtime.execution import chosen_plan, make_plan, remember, run, target_for, uses_kernels
from tritongemm.runtime.matrix import Matrix, Slot
from tritongemm.runtime.packed import as_operand
from tritongemm.runtime.recipe import size_unit
from tritongemm.runtime.tables import plans, selector_for
from tritongemm.runtime.values import call_key, call_values

_captured_tables: list[Tensor] = []  # a graph copies its table from the host at each replay


def members_of(arguments: Arguments) -> list[Arguments]:
    """Each member's own call. An argument that is no list is shared by all."""
    named = by_name(arguments)
    lists = {
        name: x
        for name, x in named.items()
        if type(x) in (list, tuple) and name not in ("precision", "activation_args")
    }
    for name, given in {"b": arguments.b, **lists}.items():
        if name not in lists or len(given) != len(arguments.a):
            raise ValueError(f"a is a list of {len(arguments.a)}, so {name} must be a list of as many")
    if arguments.out is not None and "out" not in lists:
        raise ValueError(f"a is a list of {len(arguments.a)}, so out must be a list of as many")
    return [
        with_changes(arguments, {name: as_operand(x[i]) for name, x in lists.items()}) for i in range(len(arguments.a))
    ]


def _merged_matrix(matrices: list[Matrix], table: list[int]) -> Matrix:
    """Strides become a common unit times a column of the table. The batch column is filled in for each call."""
    first, item_bytes = matrices[0], matrices[0].item_bytes
    unit = max(1, gcd(16, *(matrix.misalignment for matrix in matrices)) // item_bytes)
    strides, starts = [unit], [len(table)]
    table += [0] * len(matrices)
    for axis in (1, 2):
        column = [matrix.strides[axis] for matrix in matrices]
        varies = len(set(column)) > 1
        strides.append(gcd(*column))
        starts.append(len(table) if varies else None)  # type: ignore[arg-type]
        table += [stride // strides[-1] for stride in column] if varies else []
    shape: Any = (len(matrices), *(gcd(*(matrix.shape[axis] for matrix in matrices)) for axis in (1, 2)))
    return first._replace(shape=shape, strides=tuple(strides), tables=tuple(starts))  # type: ignore[arg-type]


def _kind(call: Call) -> Any:
    """What the members of one launch must have in common."""
    matrices = {name: (x.dtype, x.blocks, x.packed_axis, x.conjugate) for name, x in call.matrices.items()}
    return matrices, replace(call, matrices={}, shape=(), k=0)


def describe_list(members: list[Arguments]) -> tuple[Call, list[int]]:
    """The list's Call and its table. Raises NeedsCopies if the members cannot share a launch."""
    calls = [describe(member) for member in members]
    first, sizes = calls[0], tuple((*call.matrices["out"].shape[1:], call.k) for call in calls)
    if any(_kind(call) != _kind(first) or call.matrices["out"].shape[0] != 1 for call in calls):
        raise NeedsCopies
    table = [size // size_unit(column) for column in zip(*sizes, strict=True) for size in column]
    matrices = {name: _merged_matrix([call.matrices[name] for call in calls], table) for name in first.matrices}
    return replace(first, matrices=matrices, k=gcd(*(k for *_, k in sizes)), grouping="list", members=sizes), table


def _by_slot(member: Arguments) -> list[Any]:
    a, b, *rest = call_values(member)
    return [a, b, member.out.data_ptr(), 0, 0, *rest]


def _with_output(member: Arguments) -> Arguments:
    if member.out is not None:
        return member
    a, b = member.a, member.b
    if isinstance(a, Tensor) and a.ndim == getattr(b, "ndim", 0) == 2:
        shape: tuple[int, ...] = a.shape[0], b.shape[1]
    else:
        shape = check(member)
    return member._replace(out=torch.empty(shape, dtype=torch_dtype(out_type(member)), device=a.device))


def run_list(
    arguments: Arguments, backend: str = "triton", solution: Solution | None = None, target: Target | None = None
) -> list[Tensor]:
    """`run` for a list problem."""
    if arguments.extras.bias_grad is not None or arguments.extras.amax is not None:
        raise ValueError("a list of problems takes neither amax nor bias_grad")
    given = members_of(arguments)
    if not given:
        return []
    try:
        members = [_with_output(member) for member in given]
        values, key = [_by_slot(member) for member in members], (tuple(map(call_key, members)), solution, target)
    except (AttributeError, RuntimeError, TypeError):
        for member in given:
            check(member)
        raise
    device = members[0].a.device
    together = (
        all(member.a.device == device for member in members) and len({tuple(row[Slot.ALPHA :]) for row in values}) == 1
    )
    overlapping = any(map(overlaps_an_input, given)) or overlaps_another_member(given)
    if together and not overlapping and uses_kernels(device, backend):
        try:
            plan, call, table = plans.get(key) or remember(key, _plan(members, solution, target), device)
        except NeedsCopies:
            pass
        else:
            return _launch(plan, call, list(table), members, values)
    return [run(member, backend) for member in members]


def _plan(members: list[Arguments], solution: Solution | None, target: Target | None) -> tuple[Any, Call, list[int]]:
    (call, table), target = describe_list(members), target or target_for(members[0])
    if solution is not None:
        return make_plan(call, solution, target, members[0].a.device), call, table
    return chosen_plan(call, selector_for(target).choose(call.problem), target, members[0].a.device), call, table


def _launch(plan: Any, call: Call, table: list[int], members: list[Arguments], values: list[list[Any]]) -> list[Tensor]:
    first, device = values[0], members[0].a.device
    for matrix in call.matrices.values():
        start, unit = (matrix.tables or (0,))[0] or 0, matrix.strides[0] * matrix.item_bytes
        table[start : start + len(values)] = [(row[matrix.slot] - first[matrix.slot]) // unit for row in values]
    on_host = torch.tensor(table, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda")
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        _captured_tables.append(on_host)
    on_device = on_host.to(device, non_blocking=True)
    first[Slot.GROUPS] = on_device.data_ptr()
    plan.run(first[Slot.A], first[Slot.B], members[0].out, first[Slot.C :])
    outputs = [member.out for member in members]
    torch.autograd.graph.increment_version(outputs)
    return outputs
