"""The path that a GPU takes, with stand_in.py in the GPU's place; and the same on a real GPU."""

import pytest
import torch

from tritongemm import gemm
from tritongemm.core import DType, Problem, ProblemType, Solution, target_named
from tritongemm.formats import Settings
from tritongemm.runtime.devices import target_of
from tritongemm.selection.table import Table
from tritongemm.tune import compiling, measuring, timing, tune
from tritongemm.tune.session import Session
from tritongemm.tune.tasks import Case, Task


def solution(group_m):
    return Solution("portable", 32, 32, 32, 4, 2, group_m=group_m)


def task(*orders, batch=1, **settings):
    problem = Problem(ProblemType(DType.FP16, DType.FP16, DType.FP16), 32, 32, 32, batch)
    case = Case(problem, target_named("gfx942"), Settings(**settings))
    return Task(case, tuple(map(solution, orders)), "forks", "measure")


def test_no_fault_ends_the_run(stand_in):
    tasks = [
        task(stand_in.ABORTS, stand_in.HANGS, stand_in.RAISES, stand_in.WRONG, 2, 1),
        task(stand_in.WRONG_IN_ONE_PLACE, 1, 2, 3, 4, 5, 6, elements_to_validate=16),
        task(1, batch=7),
        task(stand_in.WRONG),
    ]
    with Session(time_limit=10) as session:
        faulty, sampled, too_large, hopeless = (outcome for _, outcome in sorted(session.outcomes(tasks)))
    assert [trial.status for trial in faulty.trials] == ["failed", "failed", "failed", "wrong", "ok", "ok"]
    for trial, words in zip(faulty.trials, ("died", "time limit", "no launch", "out["), strict=False):
        assert words in trial.reason
    assert faulty.row == (solution(1), 11, "measured", 50, False)
    # The fastest passes a sample and fails the winner's full check, so one that the race had dropped wins.
    assert [trial.status for trial in sampled.trials] == ["wrong", "ok", *["pruned"] * 5]
    assert sampled.winner == solution(1)
    assert (too_large.winner, hopeless.winner) == (None, None)
    assert "out of memory" in too_large.why_no_winner


def test_torch_is_used_only_where_one_call_does_it_all_and_is_faster(stand_in, monkeypatch):
    monkeypatch.setenv("STAND_IN_TORCH_US", "11.8")
    with Session() as session:
        outcomes = dict(session.outcomes([task(3), task(2), task(3, alpha=2)]))
    assert "Traceback" not in session.log
    assert [outcomes[index].vendor for index in range(3)] == [("matmul", 11.8, use) for use in (True, False, False)]


@pytest.mark.skipif(bool(torch.version.hip), reason="an AMD GPU would measure")
def test_an_estimate_never_replaces_a_measurement(stand_in, monkeypatch, tmp_path):
    frame = tune(shapes=[(32, 32, 32)], out=tmp_path)
    assert frame[frame.winner].timing.tolist() == ["measured"]
    assert frame[frame.untuned].status.tolist() == ["ok"]
    files = [(tmp_path / name).read_text() for name in ("table.json", "results.csv")]
    monkeypatch.undo()
    assert tune(shapes=["32x32x32"], out=tmp_path, target="gfx942").equals(frame)
    assert [(tmp_path / name).read_text() for name in ("table.json", "results.csv")] == files


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bf16", "tf32", "fp8"])
def test_on_a_gpu(dtype, tmp_path):
    frame = tune(shapes=["1x4096x4096", "1024x1024x4096"], dtype=dtype, layout="TN", out=tmp_path)
    assert set(frame.status) <= {"ok", "pruned"}, frame.reason.tolist()
    winners = frame[frame.winner]
    assert winners.timing.tolist() == ["measured"] * 2
    assert (winners.vendor_us > 0).all()
    assert (winners.bytes / winners.time_us / 1e6 < target_of(0).memory_tbps).all(), "it was timed from the cache"
    assert len(Table.read(tmp_path)) == 2


@pytest.mark.gpu
def test_the_gpus_memory_stays_flat_from_shape_to_shape():
    kind, held = ProblemType(DType.BF16, DType.BF16, DType.BF16), []
    for step in range(1, 9):
        case = Case(Problem(kind, 256 * step, 1024 + 64 * step, 1024), target_of(0))
        asked = Task(case, (Solution("portable", 64, 64, 64, 4, 3, split_k=2),), "forks", "measure")
        _, winner, _ = measuring.measure(0, asked, compiling.enter(asked)[1], (), True)
        assert winner is not None
        held.append(torch.cuda.memory_allocated())
    assert max(held) == held[0]


def test_the_rotating_sets_outgrow_the_mi300xs_last_cache():
    problem = Problem(ProblemType(DType.BF16, DType.BF16, DType.BF16), 1, 4096, 4096)
    assert timing.copies_needed(problem, target_named("gfx942"), 64) * problem.bytes >= 2 * 256 * 2**20


@pytest.mark.gpu
def test_one_call_listed_first_and_last_ties():
    inputs = [torch.randn(2048, 2048, device="cuda").bfloat16() for _ in range(16)]
    ways = [lambda x: gemm(x, x, backend="triton"), lambda x: x @ x, lambda x: x.float() @ x.float()]
    for way in ways:
        way(inputs[0])
    replays = [timing.Replay(way, inputs) for way in (*ways, ways[0])]
    timing.measure(replays, 7)
    assert replays[0].time_us == pytest.approx(replays[-1].time_us, rel=0.03)
