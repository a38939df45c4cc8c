import importlib
from pathlib import Path

import pytest

from tritongemm.tune import tuner


@pytest.fixture
def stand_in(monkeypatch):
    """The tuner finds two GPUs, whose work stand_in.py does."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    for job in ("SURVEY", "WARM_UP", "MEASURE"):
        monkeypatch.setattr(tuner, job, f"stand_in:{job.lower()}")
    return importlib.import_module("stand_in")
