"""What every command that uses workers does: start them, learn the machine, hand out tasks, and stop in time."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Sequence
from concurrent import futures

from tritongemm.core import InputError, Solution
from tritongemm.selection.table import size_of
from tritongemm.tune.cluster import Cluster
from tritongemm.tune.tasks import Machine, Outcome, Task
from tritongemm.tune.tuner import TIME_LIMIT, Tuner
from tritongemm.tune.workers import JobFailed


class Listener:
    """Hears how a command is going. This one keeps it all to itself."""

    def say(self, level: str, text: str) -> None:
        """`level` is "note", "warning" or "error"."""

    def progress(self, done: int, total: int) -> None:
        pass


class Session:
    """`deadline` is on time.monotonic's clock. After the block, `log` has what the workers printed."""

    def __init__(
        self,
        cluster: str | None = None,
        time_limit: float = TIME_LIMIT,
        jobs: int | None = None,
        deadline: float | None = None,
    ) -> None:
        self._tuner = Cluster(cluster, time_limit, jobs) if cluster else Tuner(time_limit, jobs)
        self.deadline, self.log = deadline, ""

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.log = self._tuner.close()

    def _seconds_left(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    def machine(self) -> Machine:
        try:
            return self._tuner.survey().result(self._seconds_left())
        except futures.TimeoutError:
            raise TimeoutError("--budget ran out before the workers had started") from None
        except (JobFailed, futures.CancelledError) as failure:
            raise InputError(f"the GPUs could not be listed: {failure}") from None

    def outcomes(self, tasks: Sequence[Task], favoured: Collection[Solution] = ()) -> Iterator[tuple[int, Outcome]]:
        """Each task's index and outcome, as they finish, until the deadline. Earlier tasks start first."""
        waiting = {self._tuner.submit(task, favoured): index for index, task in enumerate(tasks)}
        try:
            for future in futures.as_completed(waiting, self._seconds_left()):
                index = waiting[future]
                error = ConnectionError("the cluster dropped it") if future.cancelled() else future.exception()
                if error is None or isinstance(error, InputError):
                    yield index, future.result()
                else:
                    problem, reason = tasks[index].case.problem, f"{type(error).__name__}: {error}"
                    yield index, Outcome(problem.type.key, size_of(problem), failure=reason)
        except futures.TimeoutError:
            return

    def all_outcomes(self, tasks: Sequence[Task], listener: Listener) -> list[Outcome]:
        """In the tasks' order, for a session with no deadline."""
        outcomes: dict[int, Outcome] = {}
        for index, outcome in self.outcomes(tasks):
            outcomes[index] = outcome
            listener.progress(len(outcomes), len(tasks))
        return [outcomes[index] for index in range(len(tasks))]
