"""The built-in solutions for a few rows on narrow weights, and what the model charges for them."""

import pytest

from tests.kernels.paths import kind_of
from tritongemm.core import Problem, Solution, target_named
from tritongemm.core.arithmetic import MX
from tritongemm.selection.candidates import searched, served
from tritongemm.selection.cost import estimate_us
from tritongemm.selection.lookup import Selector

H100 = target_named("sm_90")


def on_mx_weights(a, b="fp4", layout="TN"):
    return kind_of(a, b, "bf16", layout, scale_b=MX)


@pytest.mark.parametrize("kind", [on_mx_weights("bf16"), on_mx_weights("fp8"), on_mx_weights("bf16", layout="TT")])
def test_fp4_weights_are_decoded_once_for_sixteen_rows(kind):
    assert any(each.shares_k and each.block_m == 16 for each in served(kind, H100))


def test_the_narrow_kernel_pays_for_rows_that_it_must_copy():
    solutions = [Solution.parse("narrow 32x64x256 w4 s3 swap")]
    as_they_are, copied = (
        estimate_us(Problem(on_mx_weights(a, "fp8"), 4096, 128, 4096), solutions, H100)[0] for a in ("bf16", "fp8")
    )
    assert copied > as_they_are + 4096 * 4096 * 3 / (H100.memory_tbps * 1e6)


@pytest.mark.parametrize("size", [(153, 128, 4608), (139, 1280, 1536), (278, 512, 3584)], ids=str)
def test_the_search_holds_the_untuned_choice_for_many_rows_on_few_weights(size):
    problem = Problem(on_mx_weights("bf16"), *size)
    assert Selector(H100).choose(problem).solution in searched(problem, H100)
