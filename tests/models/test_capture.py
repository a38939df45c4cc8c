import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import tritongemm
from tritongemm import capture, formats
from tritongemm.core import DType, InputError, Scale, target_named
from tritongemm.models.recording import capture_command


def sizes(calls):
    return {(p.m, p.n, p.k, p.batch, p.type.layout): count for p, count in calls.items()}


def read_back(path):
    groups = formats.read([path], target_named("sm_90")).groups
    return {problem: count for group in groups for problem, count in zip(group.problems, group.calls, strict=True)}


def test_a_training_step_is_the_same_problems_before_and_after_the_swap(device):
    model, x = torch.nn.Linear(8, 24).to(device), torch.randn(2, 5, 8, device=device, requires_grad=True)
    steps = []
    for _ in range(2):
        with capture() as calls:
            for _ in range(3):
                model(x).softmax(-1).square().sum().backward()
        steps.append(calls)
        tritongemm.swap_linears(model)
    assert sizes(steps[0]) == {(10, 24, 8, 1, "TN"): 3, (10, 8, 24, 1, "NN"): 3, (24, 8, 10, 1, "NT"): 3}
    assert steps[0] == steps[1]
    assert [problem.type.epilogue.bias for problem in steps[0]] == ["n", None, None]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_every_spelling_of_a_product(mode):
    a, b, batch = torch.ones(3, 4), torch.ones(4, 5), torch.ones(2, 4, 4)
    with mode(), capture() as calls:
        a @ b, torch.mm(a, b), torch.einsum("mk,kn->mn", a, b), torch.matmul(a, b, out=torch.empty(3, 5))
        F.linear(a, b.T), tritongemm.gemm(a, b), a @ b[:, :0]
        batch @ batch, a @ b[:, 0].clone()
    assert sizes(calls) == {(3, 5, 4, 1, "NN"): 6, (4, 4, 4, 2, "NN"): 1, (3, 1, 4, 1, "TN"): 1}


def test_types_scales_and_the_tf32_setting():
    ones, narrow = torch.ones(32, 32), torch.empty(32, 32, dtype=torch.float8_e4m3fn, device="meta")
    rows = torch.empty(32, 1, device="meta")
    with capture() as calls:
        torch.baddbmm(ones, ones[None], ones[None], beta=0.5)
        torch._int_mm(ones.to(torch.int8), ones.to(torch.int8))
        torch._scaled_mm(narrow, narrow.T, rows, rows.T, out_dtype=torch.bfloat16)
        with torch.autocast("cpu", torch.bfloat16):
            ones @ ones
        torch.backends.cuda.matmul.fp32_precision, before = "tf32", torch.backends.cuda.matmul.fp32_precision
        ones @ ones
        torch.backends.cuda.matmul.fp32_precision = before
    added, integer, scaled, autocast, rounded = (problem.type for problem in calls)
    assert added.epilogue.c and added.round_a is None and rounded.round_a is DType.TF32
    assert (integer.a, integer.out, autocast.a) == (DType.INT8, DType.INT32, DType.BF16)
    assert (scaled.a, scaled.out, scaled.scale_a, scaled.scale_b) == (DType.E4M3, DType.BF16, Scale(1), Scale(1))


def test_compiled_code_is_seen():
    square = torch.compile(lambda x: x @ x, fullgraph=True, backend="eager")
    with capture() as calls:
        square(torch.ones(2, 2))
    assert sum(calls.values()) == 1


def test_a_product_that_gemm_lacks_still_runs():
    whole = torch.ones(2, 2, dtype=torch.int64)
    with capture() as calls, pytest.warns(UserWarning, match="did not capture a call of aten::mm"):
        assert (whole @ whole).sum() == 8
    assert not calls


def test_the_file_is_written_when_the_block_raises(tmp_path):
    with pytest.raises(KeyboardInterrupt), capture(tmp_path / "new" / "shapes.yaml") as calls:
        F.linear(torch.ones(3, 4), torch.ones(5, 4), torch.ones(5))
        raise KeyboardInterrupt
    assert calls and read_back(tmp_path / "new" / "shapes.yaml") == calls


def test_bad_paths_are_refused_before_the_program_runs(tmp_path):
    with pytest.raises(InputError, match="this is a folder"):
        capture_command(["true"], tmp_path)
    with pytest.raises(InputError, match="no-such-program"):
        capture_command(["no-such-program"], tmp_path / "shapes.yaml")


def test_a_command_with_no_gemms_leaves_the_file_alone(tmp_path, monkeypatch):
    (tmp_path / "shapes.yaml").write_text("earlier")
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.own = 3")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    code = "import sys; assert 'torch' not in sys.modules; sys.exit(own)"
    assert capture_command([sys.executable, "-c", code], tmp_path / "shapes.yaml") == ({}, 3)
    assert (tmp_path / "shapes.yaml").read_text() == "earlier"


def test_threads_forks_and_a_killed_process_are_all_counted(tmp_path):
    code = """
import importlib.util, os, threading
importlib.util.find_spec("torch")
import torch
torch.set_num_threads(1)
def square(side): torch.ones(side, side) @ torch.ones(side, side)
square(2)
thread = threading.Thread(target=square, args=(3,)); thread.start(); thread.join()
if os.fork() == 0:
    square(2); os._exit(0)
os.wait()
os.kill(os.getpid(), 9)
"""
    calls, status = capture_command([sys.executable, "-c", code], tmp_path / "shapes.yaml")
    assert status == 128 + signal.SIGKILL and read_back(tmp_path / "shapes.yaml") == calls
    assert sizes(calls) == {(2, 2, 2, 1, "NN"): 2, (3, 3, 3, 1, "NN"): 1}


def test_the_command_line_survives_an_interrupt(tmp_path):
    # Python's own status after a KeyboardInterrupt depends on what runs as it exits, so the program sets one.
    code = "import signal, sys, time, torch; signal.signal(signal.SIGINT, lambda *_: sys.exit(130)); "
    code += "torch.ones(2, 3) @ torch.ones(3, 4); print('ready', flush=True); time.sleep(300)"
    command = [sys.executable, "-m", "tritongemm", "capture", "-o", "my shapes.yaml", "--", sys.executable, "-c", code]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        assert "tritongemm tune 'my shapes.yaml'" in process.communicate()[1]
    assert process.returncode == 130
    assert sizes(read_back(Path(tmp_path, "my shapes.yaml"))) == {(2, 4, 3, 1, "NN"): 1}


def test_overlapping_captures_leave_compiling_on():
    first, second, compiles = threading.Event(), threading.Event(), []

    def other():
        with capture():
            first.set()
            second.wait(10)

    (thread := threading.Thread(target=other)).start()
    first.wait(10)
    with capture():
        second.set()
        thread.join()
    torch.compile(lambda x: x + 1, backend=lambda graph, _: compiles.append(graph) or graph)(torch.ones(1))
    assert len(compiles) == 1
