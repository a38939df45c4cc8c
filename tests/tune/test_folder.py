"""What a later run does to the results that a folder already holds."""

from dataclasses import replace
from pathlib import Path

import pytest

from tritongemm.bench.classes import LINEAR
from tritongemm.core import TARGETS, InputError, Problem, Solution
from tritongemm.core.results import read_rows
from tritongemm.formats.workload import Group
from tritongemm.report import load_results, write_report
from tritongemm.selection.table import Stamp, Table
from tritongemm.tune import journal
from tritongemm.tune.folder import Folder
from tritongemm.tune.rows import Item, rows_of
from tritongemm.tune.tasks import Outcome, Trial

SIZE = (64, 64, 64, 1)
FAST, SLOW = (Trial(Solution("portable", side, 32, 32, 4, 2), time_us=side / 8) for side in (32, 64))


@pytest.fixture
def run(tmp_path):
    """Write a run whose first trial wins if it is ok. Returns the table's row, and the rows of results.csv."""

    def write(source, *trials, timing="measured", retune=False, triton="3.6.0"):
        winner = trials[0].solution if trials[0].status == "ok" else None
        outcome = Outcome(LINEAR.key, SIZE, trials, winner, timing)
        rows = rows_of(Item(Group(source), Problem(LINEAR, *SIZE), 1), TARGETS["gfx942"], outcome)
        Folder(tmp_path, Stamp("gfx942", 304, triton), timing == "measured", retune).write([outcome], rows, [])
        write_report(tmp_path)
        served = Table.read(tmp_path).grids.get(LINEAR.key, {}).get(SIZE)
        return served and served.solution, [(x["source"], x["status"]) for x in read_rows(tmp_path / "results.csv")]

    write("a.yaml:4", FAST)
    return write


def test_another_files_slower_winner_leaves_the_faster_one(run):
    assert run("b.yaml:4", SLOW) == (FAST.solution, [("a.yaml:4", "ok"), ("b.yaml:4", "ok")])


def test_the_same_file_by_another_path_replaces_its_rows_and_its_winner(run):
    source = f"{Path('a.yaml').absolute()}:7"
    assert run(source, SLOW) == (SLOW.solution, [(source, "ok")])


def test_a_measurement_ends_other_files_estimates(run, tmp_path):
    (path := tmp_path / "results.csv").write_text(path.read_text().replace("measured", "estimated"))
    assert run("b.yaml:4", SLOW) == (SLOW.solution, [("b.yaml:4", "ok")])


def test_the_journal_does_not_bring_back_a_winner_that_proved_wrong(tmp_path):
    def resumed():
        return journal.read(tmp_path, journal.index(tmp_path), "first")

    journal.append(tmp_path, "first", won := Outcome(LINEAR.key, SIZE, (FAST,), FAST.solution, "measured"))
    assert resumed() == won
    journal.append(tmp_path, "second", replace(won, trials=(Trial(FAST.solution, "wrong"),), winner=None))
    assert resumed() is None
    journal.append(tmp_path, "first", won)
    assert resumed() == won


def test_retune_replaces_it(run):
    assert run("b.yaml:4", SLOW, retune=True) == (SLOW.solution, [("b.yaml:4", "ok")])


def test_a_time_from_another_triton_does_not_stand(run):
    assert run("b.yaml:4", SLOW, triton="3.7.0")[0] == SLOW.solution


def test_a_winner_that_is_timed_again_and_loses_is_replaced(run):
    assert run("b.yaml:4", SLOW, replace(FAST, time_us=9.0))[0] == SLOW.solution


def test_a_failed_attempt_erases_nothing(run):
    failed = Trial(FAST.solution, "failed", "the worker died")
    for _ in range(2):
        assert run("a.yaml:4", failed, retune=True) == (FAST.solution, [("a.yaml:4", "ok"), ("a.yaml:4", "failed")])


def test_a_winner_that_proves_wrong_is_served_no_more(run):
    assert run("b.yaml:4", Trial(FAST.solution, "wrong", "out[0, 0] is 1, not 2")) == (None, [("b.yaml:4", "wrong")])


@pytest.mark.parametrize("trial", [replace(SLOW, time_us=1.0), Trial(FAST.solution, "wrong")])
def test_a_run_with_no_gpu_leaves_measurements_alone(run, trial):
    assert run("a.yaml:4", trial, timing="estimated", retune=True) == (FAST.solution, [("a.yaml:4", "ok")])


def test_an_added_column_stays_and_blank_rows_go(run, tmp_path):
    header, row = (path := tmp_path / "results.csv").read_text().splitlines()
    path.write_text(f"{header},note\n,,,\n{row},-5.5\n")
    run("a.yaml:4", FAST, SLOW)
    assert [line.rpartition(",")[2] for line in path.read_text().splitlines()] == ["note", "-5.5", ""]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text.replace(",", ";"), "not semicolons"),
        (lambda text: "Run 7\n" + text, "no title line"),
        (lambda text: text + "Total,,64\n", "results.csv:3: this row is no result"),
    ],
)
def test_results_that_a_spreadsheet_changed_get_a_message(run, tmp_path, edit, words):
    (path := tmp_path / "results.csv").write_text(edit(path.read_text()))
    with pytest.raises(InputError, match=words):
        load_results(tmp_path)
