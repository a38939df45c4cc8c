"""`tritongemm capture` puts this folder on PYTHONPATH, so every Python that the command starts runs this file first.

It waits for the program's own import of torch, which may follow changes to the environment or never come.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


def _observe() -> None:
    if importlib.util.find_spec("tritongemm") is None:
        sys.path.append(os.path.normpath(os.path.join(_HERE, "..", "..", "..")))
    try:
        from tritongemm.models.journal import observe_process

        observe_process()
    except ImportError as error:
        print(f"tritongemm capture: {sys.executable} is not captured: {error}", file=sys.stderr)


class _AfterTorch:
    """A finder that lets the others find torch, and adds a step to its loading."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_observe(module: Any) -> None:
                load(module)
                _observe()

            spec.loader.exec_module = load_and_observe
        return spec


def _run_the_hidden_sitecustomize() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", [path for path in sys.path if path != _HERE])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _AfterTorch())
_run_the_hidden_sitecustomize()
