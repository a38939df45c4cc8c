import csv
import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tritongemm.core import target_named
from tritongemm.core.results import quoted, read_rows, unquoted
from tritongemm.selection.table import Stamp, Table
from tritongemm.tune import journal

FORKS = ("--target", "gfx942", "--search", "forks", "--out", "out")
no_amd = pytest.mark.skipif(bool(torch.version.hip), reason="an AMD GPU would measure")


def start(*words):
    command = [sys.executable, "-m", "tritongemm.tune", *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def journalled():
    path = Path("out", journal.FILE)
    return path.read_text().count("\n") if path.exists() else 0


@no_amd
def test_instructions_and_wave_grids_are_read_from_the_compiled_code(cli, config):
    f32x = config(
        "=f32x.yaml",
        types="DataType: S, DestDataType: S, F32XdlMathOp: X",
        instructions="[[16, 16, 8, 1, 1, 4, 4, 2, 2]]",
        depth="DepthU: [16]",
        sizes="[{Exact: [4100, 4096, 1, 4096]}]",
    )
    fp8 = config(
        types="DataType: F8, DestDataType: F8, HighPrecisionAccumulate: true",
        instructions="[[16, 16, 32, 1, 1, 1, 1, 4, 1], [32, 32, 16, 1, 1, 1, 1, 2, 2]]",
        depth="DepthU: [64]",
        sizes="[{Exact: [99, 47, 1, 64]}]",
    )
    done = cli("tune", f32x, fp8, *FORKS)
    assert done.returncode == 0, done.stderr
    assert "tritongemm.load_table('out/table.json')" in done.stdout
    assert Path("out/report.html").stat().st_size
    rows = read_rows("out/results.csv")
    assert [
        [row[name] for name in ("m", "block_m", "block_n", "instruction", "wave_grid", "checked_at")] for row in rows
    ] == [
        [4100, 128, 128, "v_mfma_f32_16x16x8_xf32", "2x2", "132x256x32x1"],
        [99, 64, 16, "v_mfma_f32_16x16x32_fp8_fp8", "4x1", "99x47x64x1"],
        [99, 64, 64, "v_mfma_f32_32x32x16_fp8_fp8", "2x2", "99x47x64x1"],
    ]
    assert {(row["status"], row["timing"], row["vendor_us"]) for row in rows} == {("ok", "estimated", None)}
    assert "smaller size" in rows[0]["reason"]
    assert [list(grid) for grid in Table.read("out").grids.values()] == [[(4096, 4100, 4096, 1)], [(47, 99, 64, 1)]]
    with open("out/results.csv", newline="") as file:
        assert next(csv.DictReader(file))["source"].startswith("'=f32x.yaml")


@pytest.mark.parametrize("text", ["=1+1", "-x", " @a", "'quoted", "\tx", "plain", ""])
def test_text_stays_text(text):
    assert not quoted(text).lstrip().startswith(tuple("=+-@"))
    assert unquoted(quoted(text)) == text


def test_a_dry_run_loads_no_torch_and_writes_nothing(config):
    command = [sys.executable, "-X", "importtime", "-m", "tritongemm.tune", config(), *FORKS, "--dry-run", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == [
        {"source": "config.yaml:4", "sizes": [[70, 20, 1, 40]], "fork_combinations": 1, "solutions": 1, "skipped": None}
    ]
    assert not {line.split()[-1] for line in done.stderr.splitlines()} & {"torch", "triton", "pandas"}
    assert os.listdir() == ["config.yaml"]


@pytest.mark.parametrize(
    "parts, words, message",
    [
        ({}, ["missing.yaml"], "missing.yaml: No such file"),
        ({"depth": "DepthU: [32"}, [], "config.yaml:"),
        ({"depth": "DeptU: [32]"}, [], "config.yaml:6"),
        ({"sizes": "[{Exact: [-1, 2, 1, 3]}]"}, [], "config.yaml:8"),
        ({}, ["--target", "gfx1"], "unknown target 'gfx1'"),
        ({}, ["--search", "all"], "--search is one of"),
        ({}, ["--budget", "nan"], "--budget must be above 0"),
        ({}, ["--shape", "4x4"], "--shape 4x4"),
        ({}, ["--global-parameters", "NumWarmups=1", "DataInitTypeA=99"], "no mode 99"),
    ],
)
def test_bad_input_gets_one_message(cli, config, parts, words, message):
    done = cli("tune", config(**parts), *FORKS, "--dry-run", *words)
    assert done.returncode == 2
    assert done.stderr.count("error:") == 1
    assert message in done.stderr


def test_a_bad_file_does_not_stop_a_good_one(cli, config):
    done = cli("tune", "missing.yaml", config(), *FORKS, "--json")
    assert done.returncode == 2
    assert [row["m"] for row in json.loads(done.stdout)] == [70]


def test_a_problem_with_no_winner_fails_the_run(cli, config):
    done = cli(
        "tune",
        config(depth="DepthU: [32]\n    - GlobalSplitU: [2]"),
        *FORKS,
        "--global-parameters",
        "MaxWorkspaceSize=8",
    )
    assert done.returncode == 1
    assert "70x20x40 has no winner: it needs" in done.stderr
    assert [row["status"] for row in read_rows("out/results.csv")] == ["rejected"]


def test_another_architectures_folder_is_left_alone(cli, config):
    os.mkdir("out")
    Table(Stamp("gfx90a", target_named("gfx90a").cus, "3.6.0")).write("out/table.json")
    done = cli("tune", config(), *FORKS)
    assert (done.returncode, Table.read("out").stamp.architecture) == (2, "gfx90a")
    assert "give --out another folder" in done.stderr


@no_amd
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_resumes(cli, config, how):
    psutil = pytest.importorskip("psutil")
    name = config(sizes="[{Range: [[16, 16, 256], [16], [1], [256]]}]")
    process = start(name, *FORKS, "--jobs", "1")
    while journalled() < 2 and process.poll() is None:
        time.sleep(0.02)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(how)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 5)[1])
    kept = journalled()
    with open(Path("out", journal.FILE), "a") as file:
        file.write('\n{"task": "cut sho')
    done = cli("tune", name, *FORKS)
    assert f"{kept} problems are already tuned" in done.stderr
    assert (done.returncode, len(Table.read("out")), journalled()) == (0, 16, 17)


def test_a_changed_config_is_tuned_again_and_a_full_disk_is_named(cli, config, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    assert cli("tune", config(), *FORKS).returncode == 0
    with monkeypatch.context() as patch:
        patch.setattr(journal, "append", full)
        done = cli("tune", config(depth="DepthU: [64]"), *FORKS)
    assert (done.returncode, "No space left" in done.stderr) == (1, True)
    assert [row["block_k"] for row in read_rows("out/results.csv")] == [32]
    assert cli("tune", "config.yaml", *FORKS).returncode == 0
    assert [row["block_k"] for row in read_rows("out/results.csv")] == [64]


def test_two_runs_share_a_folder(config):
    names = [config(f"{n}.yaml", sizes=f"[{{Range: [[64, 16, 96], [{n}], [1], [32]]}}]") for n in (16, 32)]
    runs = [start(name, *FORKS, "--jobs", "1") for name in names]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0, 0]
    assert len(Table.read("out")) == len(read_rows("out/results.csv")) == journalled() == 6


@no_amd
def test_the_budget_holds_and_goes_where_the_time_goes(cli, config):
    lines = [f"{m},{n},64,{10**6 if m == n == 96 else 1}" for m in range(65, 256) for n in range(65, 256)]
    Path("shapes.csv").write_text("\n".join(["m,n,k,calls", *lines]))
    begun = time.monotonic()
    done = cli("tune", "shapes.csv", "--target", "gfx942", "--out", "out", "--budget", 30, "--jobs", 1)
    assert time.monotonic() - begun < 30
    assert (done.returncode, "the budget ran out" in done.stderr) == (1, True)
    assert 10**6 in {row["calls"] for row in read_rows("out/results.csv") if row["winner"]}


def test_a_budget_too_short_to_start_is_no_bad_input(cli, config):
    done = cli("tune", config(), *FORKS, "--budget", 0.01)
    assert (done.returncode, "--budget ran out" in done.stderr) == (1, True)
