"""A process either interprets kernels or compiles them. With no GPU this one interprets, and subprocesses compile."""

import os
import signal
import sys
from pathlib import Path

import pytest
import torch

HAS_GPU = torch.cuda.is_available()
ROOT = Path(__file__).parents[1]

# Triton reads the variable when a kernel is defined, so it is set before any test imports one.
if HAS_GPU:
    os.environ.pop("TRITON_INTERPRET", None)
else:
    os.environ["TRITON_INTERPRET"] = "1"
os.environ.pop("TRITONGEMM_TABLE", None)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)  # the workers already fill the cores


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a GPU")
    if item.get_closest_marker("hopper") and (torch.version.hip or torch.cuda.get_device_capability() != (9, 0)):
        pytest.skip("needs a Hopper GPU")


@pytest.fixture(scope="session")
def device():
    """Where `backend="triton"` runs the kernels: the GPU, or the CPU under the interpreter."""
    return "cuda" if HAS_GPU else "cpu"


@pytest.fixture(scope="session")
def compiling_env():
    """The environment of a subprocess that compiles kernels, as a user's does."""
    return {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}


@pytest.fixture(autouse=True)
def _no_tables_left_over():
    yield
    if tables := sys.modules.get("tritongemm.runtime.tables"):
        tables.unload_tables()
