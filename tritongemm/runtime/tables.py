"""The tables in force: the user's, the latest first, and then the shipped ones."""

from __future__ import annotations

import os
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import triton

from tritongemm.core import Target
from tritongemm.selection.lookup import Selector
from tritongemm.selection.table import SHIPPED, Table

_loaded: list[Table] = []
plans: dict[Any, Any] = {}  # `gemm`'s cache, which holds choices and so falls with the tables


def load_table(path: str | os.PathLike[str]) -> Table:
    """Serve `gemm` from a table.json, or the folder that holds one. It comes before every table loaded so far."""
    table = Table.read(path)
    _loaded.insert(0, table)
    _forget_choices()
    return table


def unload_tables() -> None:
    """Drop the tables that `load_table` loaded, and read TRITONGEMM_TABLE again at the next call."""
    _loaded.clear()
    _from_environment.cache_clear()
    _forget_choices()


def _forget_choices() -> None:
    selector_for.cache_clear()
    plans.clear()


@cache
def _from_environment() -> list[Table]:
    return [Table.read(path) for path in os.environ.get("TRITONGEMM_TABLE", "").split(os.pathsep) if path]


@cache
def _shipped(name: str) -> list[Table]:
    return [Table.read(path) for path in [Path(SHIPPED, f"{name}.json")] if path.exists()]


@cache
def selector_for(target: Target) -> Selector:
    own = [*_loaded, *_from_environment()]
    fitting = [table for table in own if table.stamp.architecture == target.name]
    for table in own:
        # A table for another GPU is no fault beside one for this GPU: a fleet loads them all.
        if (stale := table.stamp.differences(target, triton.__version__)) and (table in fitting or not fitting):
            use = "Its rows are used, but may not be the fastest" if table in fitting else "It is not used"
            warnings.warn(f"{table.path} was tuned {stale}. {use}.", stacklevel=2)
    return Selector(target, fitting, _shipped(target.name))
