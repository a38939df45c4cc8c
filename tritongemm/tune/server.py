"""The process that imports torch and Triton once, and forks the workers. It never touches a GPU itself.

multiprocessing's own fork server will not do: it runs the user's script again in each child, and there is only one,
while interpreting and compiling need one each.
"""

from __future__ import annotations

import gc
import importlib
import os
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from tritongemm.core.garbage import without_collector
from tritongemm.tune.workers import WORD

_JOBS = ("compiling", "checking", "measuring")
_parent: Connection | None = None


def mark(label: str | None) -> None:
    """Say what this worker does next, so that a crash or a hang is laid to it. The time limit starts again."""
    if _parent is not None:
        _parent.send(("mark", label))


def described(error: BaseException) -> str:
    """An error in one line. Triton wraps the cause in one error for each level of a kernel's source."""
    traceback.print_exception(error)
    while error.__cause__:
        error = error.__cause__
    lines = (getattr(error, "error_message", None) or str(error)).strip().splitlines()
    return ": ".join([type(error).__name__, *lines[:1]])[:300]


def _work(connection: Connection) -> None:
    global _parent
    _parent = connection
    while True:
        try:
            job, arguments = connection.recv()
        except (EOFError, OSError):
            return
        try:
            module, name = job.split(":")
            connection.send(("done", getattr(importlib.import_module(module), name)(*arguments)))
        except Exception as error:
            connection.send(("error", described(error)))


def _fork(control: socket.socket, descriptor: int) -> int:
    if pid := os.fork():
        os.close(descriptor)
        os.setpgid(pid, pid)  # so that the compilers which it starts end with it
        return pid
    try:
        control.close()
        _work(Connection(descriptor))
    finally:
        os._exit(0)


def _reap(pid: int) -> int:
    """A killed worker's exit code. One that is stuck in the GPU's driver is not waited for."""
    with suppress(ChildProcessError):
        for _ in range(1000):
            if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                return os.waitstatus_to_exitcode(ended[1])
            time.sleep(0.005)
    return 0


@without_collector()
def _preload() -> None:
    from triton.runtime import cache

    # Each process's first compile hashes the whole of Triton. Here that is done once, while torch loads.
    hashing = threading.Thread(target=getattr(cache, "triton_key", None))
    hashing.start()
    for module in _JOBS:
        importlib.import_module(f"tritongemm.tune.{module}")
    hashing.join()
    gc.freeze()


def serve(descriptor: int) -> None:
    """A word that comes with a socket asks for a worker. A word alone is a worker's id, and asks how it ended."""
    control, children = socket.socket(fileno=descriptor), set()
    _preload()
    sys.stdout.flush()
    with suppress(OSError):
        while (request := socket.recv_fds(control, WORD.size, 1))[0]:
            if request[1]:
                children.add(answer := _fork(control, request[1][0]))
            else:
                children.discard(pid := WORD.unpack(request[0])[0])
                answer = _reap(pid)
            control.sendall(WORD.pack(answer))
    for pid in children:  # the tuner is gone
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
    os._exit(0)
