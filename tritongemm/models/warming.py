"""Compiling and loading kernels ahead, so that no later call waits for the compiler."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from triton import knobs

from tritongemm.core import Problem, Target, target_named
from tritongemm.core.keys import type_from_key
from tritongemm.models.layers import Swapped
from tritongemm.runtime import layer
from tritongemm.runtime.arguments import Arguments
from tritongemm.runtime.binding import bind
from tritongemm.runtime.blank import blank_arguments, call_of
from tritongemm.runtime.devices import target_of
from tritongemm.runtime.launch import Launch
from tritongemm.runtime.planning import make_recipe
from tritongemm.runtime.tables import load_table, selector_for
from tritongemm.runtime.values import signature
from tritongemm.selection.table import Table

MAX_TOKENS = 1 << 16
_MODEL_TOKENS = 2048


def warm_up(
    source: nn.Module | Table | str | os.PathLike[str] | Iterable[Problem],
    max_tokens: int | None = None,
    *,
    backward: bool = False,
    target: str | Target | None = None,
) -> int:
    """Compile and load what a swapped model, a table or captured problems need, and return the number of kernels.

    A model's layers are covered for every token count up to `max_tokens` (2048 by default), under the present autocast
    and precision settings, and with `backward` for training too. Problems, and the rows of a table, are covered as they
    are, and with `max_tokens` for every m up to it. A table's path is loaded first. With a `target`, which needs no
    GPU, the kernels only go into Triton's cache.
    """
    if max_tokens is not None and not (type(max_tokens) is int and 0 < max_tokens <= MAX_TOKENS):
        raise ValueError(f"max_tokens must be a whole number from 1 to {MAX_TOKENS}, not {max_tokens!r}")
    if isinstance(source, nn.Module):
        work = _model_calls(source, max_tokens or _MODEL_TOKENS, backward)
    else:
        source = load_table(source) if isinstance(source, (str, os.PathLike)) else source
        problems = _table_problems(source) if isinstance(source, Table) else source
        here = torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")
        work = {here: _problem_calls(set(problems), max_tokens or 0)}
    given = target_named(target) if isinstance(target, str) else target
    needed = {
        device: _launches(calls, given or target_of(device.index))
        for device, calls in work.items()
        if (given or device.type == "cuda") and not knobs.runtime.interpret
    }
    for device, launches in needed.items():
        gpu = given or target_of(device.index)
        with ThreadPoolExecutor() as pool:  # the compiler's passes release the GIL
            list(pool.map(Launch.compile, launches, [gpu] * len(launches)))
        if not given:
            with torch.cuda.device(device):
                for launch in launches:
                    bind(launch, gpu, device.index)
    return sum(map(len, needed.values()))


def _launches(calls: Iterator[Arguments], target: Target) -> list[Launch]:
    """One launch for each distinct kernel."""
    selector, distinct = selector_for(target), {}
    for call in map(call_of, calls):
        recipe = make_recipe(call, selector.choose(call.problem).solution, target)
        distinct.update({launch.identity: launch for launch in recipe.launches})
    return list(distinct.values())


def _table_problems(table: Table) -> Iterator[Problem]:
    for key, grid in table.grids.items():
        if (kind := type_from_key(key)).grouping != "list":  # a row does not hold the members' sizes
            yield from (Problem(kind, *size) for size in grid)


def _problem_calls(problems: set[Problem], max_tokens: int) -> Iterator[Arguments]:
    yield from map(blank_arguments, problems)
    for weight in {Problem(each.type, 0, each.n, each.k, each.batch) for each in problems if not each.members}:
        step = 4 if weight.type.a.is_packed and not weight.type.a_along_k else 1  # m has to fill whole bytes
        yield from (blank_arguments(replace(weight, m=m)) for m in range(step, max_tokens + 1, step))


def _model_calls(model: nn.Module, max_tokens: int, backward: bool) -> dict[torch.device, Iterator[Arguments]]:
    kinds: dict[torch.device, dict[Any, Any]] = {}
    for module in model.modules():
        if isinstance(module, Swapped):
            with torch.no_grad():
                weight, bias = layer.autocast(None, *module.tensors())
            form, tensors = type(module).form, (weight,) if bias is None else (weight, bias)
            key = form, *(signature(x, x.data_ptr()) for x in tensors)
            kinds.setdefault(weight.device, {})[key] = form, _blank(weight), None if bias is None else _blank(bias)
    if not kinds:
        raise ValueError("the model has no layers on tritongemm; call swap_linears(model) first")

    def calls(layers: dict[Any, Any]) -> Iterator[Arguments]:
        for form, weight, bias in layers.values():
            inputs, outputs = form(weight, weight)[1].shape
            for tokens in range(1, max_tokens + 1):
                x, grad = weight.new_empty(tokens, inputs), weight.new_empty(tokens, outputs)
                yield layer.arguments_of(form, x, weight, bias, layer.Options())
                for product in layer.backward_products(form, x, weight, grad) if backward else ():
                    yield layer.arguments_of(*product, None, layer.Options())

    return {device: calls(layers) for device, layers in kinds.items()}


def _blank(x: Tensor) -> Tensor:
    """A meta tensor with x's layout and alignment."""
    offset = x.data_ptr() % 16 // x.element_size()
    room = offset + x.untyped_storage().nbytes() // x.element_size()
    return torch.empty(room, dtype=x.dtype, device="meta").as_strided(x.shape, x.stride(), offset)
