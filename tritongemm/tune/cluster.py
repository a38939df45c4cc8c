"""The tuner on a Dask cluster. Each Dask worker runs a whole problem in a Tuner of its own, with its own processes.

So a kernel is compiled where it is timed, no file system need be shared, and a crash never takes a Dask worker down.
"""

from __future__ import annotations

import threading
import uuid
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from tritongemm.core import InputError, Solution
from tritongemm.tune.tasks import Machine, Outcome, Task
from tritongemm.tune.tuner import Tuner
from tritongemm.tune.workers import Stopped

_CONNECT_SECONDS = 10
_tuners: dict[str, Tuner | None] = {}  # on a Dask worker, by run; None once the run is over
_lock = threading.Lock()


def _on_worker(run: str, time_limit: float, jobs: int | None, method: str, *arguments: Any) -> Any:
    with _lock:
        if run not in _tuners:
            _tuners[run] = Tuner(time_limit, jobs)
        if (tuner := _tuners[run]) is None:
            raise Stopped
    return getattr(tuner, method)(*arguments).result()


def _close_on_worker(run: str) -> str:
    with _lock:
        tuner, _tuners[run] = _tuners.get(run), None
    return tuner.close() if tuner else ""


class Cluster:
    """Has Tuner's methods. Dask gives a lost worker's problems to the others."""

    def __init__(self, address: str, time_limit: float, jobs: int | None) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError("--cluster needs Dask: pip install 'tritongemm[cluster]'") from None
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"--cluster {address}: {error}") from None
        self._executor, self._run = self._client.get_executor(pure=False), uuid.uuid4().hex
        self._options = self._run, time_limit, jobs

    def survey(self) -> Future[Machine]:
        """The machine of whichever worker comes first."""
        return self._executor.submit(_on_worker, *self._options, "survey")

    def submit(self, task: Task, favoured: Collection[Solution] = ()) -> Future[Outcome]:
        return self._executor.submit(_on_worker, *self._options, "submit", task, favoured)

    def close(self) -> str:
        logs = {}
        with self._client, suppress(OSError):
            self._executor.shutdown(wait=False)
            logs = self._client.run(_close_on_worker, self._run, on_error="ignore")
        return "".join(logs.values())
