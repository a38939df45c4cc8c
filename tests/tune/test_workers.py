import os
import signal
import tempfile
import time

import pytest

from tritongemm.core import InputError
from tritongemm.tune.workers import Forker, JobFailed, Worker


@pytest.fixture
def forker(stand_in):
    with tempfile.TemporaryFile("a+b", buffering=0) as log:
        yield (forker := Forker(log, {}))
        forker.stop()


def test_a_failure_is_laid_to_the_last_mark_and_the_next_job_runs(forker):
    worker = Worker(forker, 2)
    for how, words in (("abort", "died: Aborted"), ("hang", "time limit of 2 s"), ("raise", "ZeroDivisionError")):
        pid = worker.call("os:getpid")
        with pytest.raises(JobFailed, match=words) as failure:
            worker.call("stand_in:misbehave", how)
        assert failure.value.mark == "the culprit"
        assert not os.path.exists(f"/proc/{pid}")


def test_an_idle_worker_and_its_server_are_replaced_when_killed(forker):
    worker = Worker(forker, 60)
    pid = worker.call("os:getpid")
    os.kill(worker.call("os:getppid"), signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)
    time.sleep(1)
    assert worker.call("os:getpid") != pid


def test_a_server_that_cannot_start_says_why(forker, tmp_path, monkeypatch):
    (tmp_path / "triton.py").write_text("raise ImportError('no Triton here')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="could not start: ImportError: no Triton here"):
        Worker(forker, 60).call("os:getpid")
