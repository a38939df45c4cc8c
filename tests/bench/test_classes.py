"""The benchmark's shapes, its rivals and its summary. Timing itself needs a GPU."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tritongemm.bench import speed
from tritongemm.bench.classes import GROUPS, SPEED
from tritongemm.core import target_named
from tritongemm.runtime.devices import target_of
from tritongemm.runtime.tables import selector_for
from tritongemm.tune.data import Data
from tritongemm.tune.rivals import rivals
from tritongemm.tune.validate import Expected

ROOT = Path(__file__).parents[2]
EVERY_CLASS = pytest.mark.parametrize("kind", [k for group in GROUPS.values() for k in group], ids=lambda k: k.name)


def small(kind):
    problem = kind.draw(1, 0)[0]
    return replace(problem, m=32, n=128, k=512, batch=min(problem.batch, 2))


@EVERY_CLASS
def test_a_seed_fixes_the_draw_and_no_drawn_shape_is_in_the_shipped_table(kind):
    drawn = kind.draw(8, 0)
    assert drawn == kind.draw(8, 0) != kind.draw(8, 1)
    assert all(selector_for(target_named("sm_90")).choose(problem).source != "exact" for problem in drawn)


@EVERY_CLASS
def test_the_call_that_is_timed_computes_the_problem(device, kind):
    arguments = Data(small(kind), device).arguments._replace(out=None)
    assert not Expected(arguments, normal=True).judge(speed.ours(arguments)).fault


def test_the_compiled_rival_follows_its_inputs(device, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda graph, **_: graph)
    first, second = (Data(small(SPEED[-1]), device, seed=seed).arguments._replace(out=None) for seed in range(2))
    way = rivals(first)["matmul"]
    assert torch.equal(speed._compiled(way.__wrapped__, first, False)(second), way(second))


def test_a_classs_figure_comes_from_its_drawn_shapes_alone():
    rows = [{"drawn": True, "ratio": 1.0}, {"drawn": True, "ratio": 4.0}, {"drawn": False, "ratio": 9.0}]
    figures = speed.summary(SPEED[0], rows)
    assert (figures["ratio"], figures["real_ratio"], figures["least"]) == (2.0, 9.0, 1.0)


@pytest.mark.parametrize(("page", "parts"), [("README.md", ["main"]), ("docs/performance.md", list(GROUPS))])
def test_the_manual_gives_the_published_figures(page, parts):
    text = (ROOT / page).read_text(encoding="utf-8")
    for part in parts:
        for each in json.loads((ROOT / "results" / "published" / "h100" / f"{part}.json").read_text())["classes"]:
            assert re.search(rf"^\| {re.escape(each['class'])} \|[^|]*\| {each['ratio']:.2f} \|", text, re.MULTILINE)


@pytest.mark.gpu
def test_a_shape_is_measured_beside_torch():
    row = speed.measure(SPEED[0], small(SPEED[0]), target_of(0), max_autotune=False)
    assert not row["fault"]
    assert row["ratio"] == pytest.approx(row["rivals_us"]["matmul"] / row["time_us"], rel=0.01)
