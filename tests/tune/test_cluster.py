import os
import signal

import pytest

from tritongemm.tune.run import Options, run
from tritongemm.tune.session import Listener

distributed = pytest.importorskip("distributed")


def test_a_killed_dask_worker_loses_nothing(tmp_path):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        pids, killed = client.run(os.getpid), []

        class Killer(Listener):
            def progress(self, done, total):
                busy = [worker for worker, tasks in client.processing().items() if tasks]
                if done and busy and not killed:
                    killed.append(pids[busy[0]])
                    os.kill(killed[0], signal.SIGKILL)

        shapes = [f"{16 * count}x32x32" for count in range(2, 8)]
        summary = run(Options((), shapes, out=tmp_path, cluster=cluster.scheduler_address, jobs=1), Killer())
    assert killed
    assert summary.exit_status == 0
    assert sum(row["winner"] for row in summary.rows) == 6
