import subprocess
import sys
from html.parser import HTMLParser

import pytest

from tritongemm import compare, load_results, rejections, speedups, winners, write_report
from tritongemm.core import InputError
from tritongemm.core.results import write_rows

ASKED = "MatrixInstruction [16, 16, 8, 1, 1, 4, 4, 2, 2], DepthU 16"


def row(problem, time_us, **changes):
    return {
        **{"source": "a.yaml:3", "target": "sm_90", "problem": problem, "m": 64, "n": 32, "k": 16, "batch": 1},
        **{"problem_type": "bfloat16 bfloat16 TN -> bfloat16", "a_dtype": "bfloat16", "calls": 1, "status": "ok"},
        **{"solution": f"portable 64x32x16 w4 s2 group_m={time_us}", "block_m": 64, "block_n": 32, "block_k": 16},
        **{"num_warps": 4, "time_us": time_us, "timing": "measured", "tflops": 1.5, "flops": 65536, "bytes": 7168},
        **changes,
    }


RUN = [
    row("p", 10, winner=True, vendor_us=20, calls=100),
    row("p", 15, origin="fork", asked=ASKED, instruction="wgmma", untuned=True),
    row("p", 12, origin="fork", asked=ASKED),
    row("p", 5, origin="fork", status="wrong", reason="the error is 0.5"),
    row("q", 8, winner=True, vendor_us=4, m=128),
    row("q", None, status="rejected", reason="it needs 300 KiB", timing=""),
    row("r", None, status="rejected", reason="it needs 1,024 KiB", timing="", m=7),
]


@pytest.fixture
def run(tmp_path_factory):
    def write(rows):
        folder = tmp_path_factory.mktemp("run")
        write_rows(folder / "results.csv", rows)
        return folder

    return write


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_winners_stand_beside_their_rivals(run):
    best = winners(load_results(run(RUN)))
    assert best.speedup.tolist() == [2.0, 0.5]
    assert (best.file_best_us[0], best.untuned_us[0]) == (12, 15) and best.file_best_us.isna()[1]
    assert speedups(run(RUN)).saved_us.tolist() == [1000, -4]


def test_rejections_are_counted_by_reason(run):
    assert rejections(run(RUN)).values.tolist() == [
        ["wrong", "the error is 0.5", 1, 1],
        ["rejected", "it needs N KiB", 2, 2],
    ]


def test_an_estimate_is_never_compared_with_a_measurement(run):
    later = [
        row("p", 5, winner=True, m=32, n=64, blas_axes=True),
        row("q", 1, winner=True, m=128, timing="estimated", vendor_us=4),
        row("new", 3, winner=True),
    ]
    change = compare(run(RUN), run(later)).set_index("problem").speedup
    assert change["p"] == 2 and change[["q", "new"]].isna().all()
    assert speedups(run(later)).empty
    assert "Change from" in Page(write_report(run(later), run(RUN))).text


def test_the_page_shows_gains_losses_and_faults(run):
    page = Page(write_report(run(RUN)))
    for words in ("996 µs saved", "slower on 1 of 2", "Slower than torch", "7×32×16", "wrong result: 1", ASKED[:45]):
        assert words in page.text
    assert page.tags.count("circle") == 2 and "rect" in page.tags and "est." not in page.text
    assert not page.attributes & {"src", "href"}


def test_every_estimate_is_marked(run):
    page = Page(write_report(run([each | {"timing": "estimated", "vendor_us": None} for each in RUN])))
    assert "Every time here is" in page.text and "µs saved" not in page.text
    assert page.text.count(" µs") == page.text.count(" µs est.") > 0


def test_names_stay_text(run):
    name = '=1+1"><img src=x onerror=alert(1)></title></script>{{ 7 * 7 }}'
    columns = ("source", "target", "problem_type", "solution", "instruction", "reason", "asked", "difference")
    folder = run([each | dict.fromkeys(columns, name) for each in RUN])
    page = Page(write_report(folder, folder))
    assert name in page.text and "img" not in page.tags and page.tags.count("script") == 1
    assert set(load_results(folder).source) == {name}


@pytest.mark.parametrize("rows", [[], RUN[-1:], [{"source": "a.yaml", "status": "rejected", "reason": "sparse"}]])
def test_a_run_with_no_winner_has_a_page(run, rows):
    folder = run(rows)
    assert f"Problems with a winner: 0 of {len(rows)}" in Page(write_report(folder, folder)).text


def test_a_folder_with_no_results_is_named(tmp_path):
    with pytest.raises(InputError, match="results.csv: No such file"):
        load_results(tmp_path)


def test_the_command_line(run, tmp_path):
    def report(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "tritongemm", "report", *arguments], capture_output=True, text=True
        )

    before, after = run(RUN), run([row("p", 5, winner=True)])
    assert "1.00x" in report(before).stdout and (before / "report.html").exists()
    assert "2.00x" in report(before, after).stdout and (after / "comparison.html").exists()
    missing = report(tmp_path / "nowhere")
    assert missing.returncode == 2 and "nowhere" in missing.stderr and "Traceback" not in missing.stderr
