"""Tuned Triton GEMMs. Each public name loads on first use, so the import itself is free."""

import importlib
from typing import TYPE_CHECKING, Any

from tritongemm.core.version import VERSION as __version__

if TYPE_CHECKING:
    from tritongemm.models.layers import linear as linear
    from tritongemm.models.layers import restore_linears as restore_linears
    from tritongemm.models.layers import swap_linears as swap_linears
    from tritongemm.models.recording import capture as capture
    from tritongemm.models.warming import warm_up as warm_up
    from tritongemm.report.frames import compare as compare
    from tritongemm.report.frames import load_results as load_results
    from tritongemm.report.frames import rejections as rejections
    from tritongemm.report.frames import speedups as speedups
    from tritongemm.report.frames import winners as winners
    from tritongemm.report.page import write_report as write_report
    from tritongemm.runtime.arguments import Extras as Extras
    from tritongemm.runtime.dispatch import gemm as gemm
    from tritongemm.runtime.explain import explain as explain
    from tritongemm.runtime.grouped import grouped_gemm as grouped_gemm
    from tritongemm.runtime.packed import Packed as Packed
    from tritongemm.runtime.quantization import dequantize as dequantize
    from tritongemm.runtime.quantization import quantize as quantize
    from tritongemm.runtime.tables import load_table as load_table
    from tritongemm.runtime.tables import unload_tables as unload_tables

_HOMES = {
    "Extras": "runtime.arguments",
    "Packed": "runtime.packed",
    "capture": "models.recording",
    "compare": "report.frames",
    "dequantize": "runtime.quantization",
    "explain": "runtime.explain",
    "gemm": "runtime.dispatch",
    "grouped_gemm": "runtime.grouped",
    "linear": "models.layers",
    "load_results": "report.frames",
    "load_table": "runtime.tables",
    "quantize": "runtime.quantization",
    "rejections": "report.frames",
    "restore_linears": "models.layers",
    "speedups": "report.frames",
    "swap_linears": "models.layers",
    "unload_tables": "runtime.tables",
    "warm_up": "models.warming",
    "winners": "report.frames",
    "write_report": "report.page",
}
__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "tune":
        return importlib.import_module("tritongemm.tune")
    if name not in _HOMES:
        raise AttributeError(f"module 'tritongemm' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"tritongemm.{_HOMES[name]}"), name)
    return value
