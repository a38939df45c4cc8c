"""Worker processes with time limits. A job is named as "module:function", so that the caller need not import it."""

from __future__ import annotations

import os
import queue
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

from tritongemm.core import InputError
from tritongemm.core.tiling import cdiv

WORD = struct.Struct("i")
MOST_WORKERS = 32
_SERVE = "import sys; sys.path[:] = sys.argv[2:]; from tritongemm.tune.server import serve; serve(int(sys.argv[1]))"


class JobFailed(Exception):
    """A job raised, crashed or hung. `mark` is the last thing that it said it was doing."""

    def __init__(self, reason: str, mark: str | None = None) -> None:
        super().__init__(reason)
        self.mark = mark


class Stopped(Exception):
    """The workers were stopped on purpose."""


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # a container sees all of its host's cores, and has a quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, cdiv(quota, period))
    return min(cores, MOST_WORKERS)


class Forker:
    """The tuner's end of a `server`, which starts at the first fork. What the workers print goes to `log`."""

    def __init__(self, log: IO[bytes], variables: Mapping[str, str]) -> None:
        self._log, self._environment = log, {**os.environ, **variables}
        self._lock, self._starting = threading.Lock(), threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._live: set[int] = set()
        self.stopped = False

    def start(self) -> None:
        with self._starting:
            if self.stopped:
                raise Stopped
            if self._process is None or self._process.poll() is not None:
                self._control, theirs = socket.socketpair()
                with theirs:
                    # In a session of its own, Ctrl-C reaches only the tuner, which then stops the rest in order.
                    self._process = subprocess.Popen(
                        [sys.executable, "-c", _SERVE, str(theirs.fileno()), *sys.path],
                        stdin=subprocess.DEVNULL,
                        stdout=self._log,
                        stderr=self._log,
                        env=self._environment,
                        pass_fds=[theirs.fileno()],
                        start_new_session=True,
                    )

    def _ask(self, word: int, descriptors: list[int]) -> int | None:
        try:
            socket.send_fds(self._control, [WORD.pack(word)], descriptors)
            return WORD.unpack(self._control.recv(WORD.size))[0]
        except (OSError, struct.error):
            return None

    def fork(self) -> tuple[int, Connection]:
        ours, theirs = socket.socketpair()
        with self._lock, ours, theirs:
            self.start()
            if (pid := self._ask(0, [theirs.fileno()])) is not None:
                self._live.add(pid)
            if self.stopped:
                raise Stopped
            if pid is None:
                self._log.seek(0)
                last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise InputError(f"the workers could not start: {last}")
            return pid, Connection(ours.detach())

    def end(self, pid: int) -> int | None:
        """Kill a worker if it still runs, and give its exit code."""
        with self._lock:
            if self.stopped:
                raise Stopped
            self._live.discard(pid)
            _kill(pid)
            return self._ask(pid, [])

    def stop(self) -> None:
        with self._starting:
            self.stopped = True
        if self._process is not None:
            for pid in list(self._live):
                _kill(pid)
            self._process.kill()
            self._process.wait()
            with self._lock:
                self._control.close()


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


class Worker:
    """A process that is forked when it is first needed, and again after any failure."""

    def __init__(self, forker: Forker, time_limit: float) -> None:
        self._forker, self._time_limit = forker, time_limit
        self.device = 0  # the GPU that its owner sends it to
        self._pid = 0
        self._connection: Connection | None = None

    def call(self, job: str, *arguments: Any) -> Any:
        if self._connection is not None and self._connection.poll():
            self._end()  # it died while idle
        if self._connection is None:
            self._pid, self._connection = self._forker.fork()
        mark, reason = None, f"it ran past the time limit of {self._time_limit:g} s"
        try:
            self._connection.send((job, arguments))
            while self._connection.poll(self._time_limit):
                kind, value = self._connection.recv()
                if kind == "done":
                    return value
                if kind == "error":
                    reason = value
                    break
                mark = value
        except (EOFError, OSError):
            code = self._end() or 0
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise JobFailed(f"the worker died: {how}", mark) from None
        self._end()
        raise JobFailed(reason, mark)

    def _end(self) -> int | None:
        connection, self._connection = self._connection, None
        assert connection is not None
        with connection:
            return self._forker.end(self._pid)


class Lane:
    """Workers of one kind, which any thread can borrow. The one used last goes first, so few are ever forked."""

    def __init__(self, workers: Iterable[Worker]) -> None:
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in workers:
            self._idle.put(worker)

    @contextmanager
    def worker(self) -> Iterator[Worker]:
        worker = self._idle.get()
        try:
            yield worker
        finally:
            self._idle.put(worker)

    def call(self, job: str, *arguments: Any) -> Any:
        with self.worker() as worker:
            return worker.call(job, *arguments)
