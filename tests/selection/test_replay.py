"""The model, the lookup and the search, replayed on timings from an H100 that the model was not fitted to."""

from pathlib import Path

import pytest

from tritongemm.bench import selecting
from tritongemm.bench.recorded import read_recordings
from tritongemm.core import target_named
from tritongemm.runtime.tables import selector_for

PUBLISHED = Path(__file__).parents[2] / "results" / "published" / "h100"
H100 = target_named("sm_90")


@pytest.fixture(scope="module")
def unseen():
    return read_recordings(PUBLISHED / "timings_unseen.json.gz")


@pytest.fixture(scope="module")
def scores(unseen):
    return selecting.scores(unseen, selector_for(H100).shipped[0], H100)


def test_the_unseen_shapes_are_in_neither_the_fit_nor_the_table(unseen):
    fitted = {each.problem for each in read_recordings(PUBLISHED / "timings_fitted.json.gz")}
    assert fitted.isdisjoint(each.problem for each in unseen)
    assert all(selector_for(H100).choose(each.problem).source != "exact" for each in unseen)


def test_the_search_comes_close_to_the_exhaustive_best(scores):
    assert scores["search"]["mean"] >= 0.98


def test_the_lookup_comes_close_and_beats_tensiles_rule(scores):
    assert scores["lookup"]["mean"] >= 0.97
    assert scores["lookup"]["5th percentile"] >= 0.88
    assert scores["lookup"]["mean"] > scores["GridBased"]["mean"]


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
@pytest.mark.parametrize("weight", selecting.LLAMA_WEIGHTS, ids=str)
def test_a_dozen_kernels_serve_a_weight_at_every_token_count(target, weight):
    assert selecting.kernels_for_weight(selector_for(target_named(target)), *weight) <= 12
