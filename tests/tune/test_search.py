from math import inf

from tritongemm.core import DType, Problem, ProblemType, Scale, Solution, Storage
from tritongemm.tune.reduced import for_interpreter
from tritongemm.tune.search import ENTRANTS, KERNELS, race, shortlist, standings

TIMES = {f"s{place}": 10.0 + place * place / 10 for place in range(12)}


def replay(calls):
    def time(some, final):
        calls.append((list(some), final))
        return [TIMES[each] for each in some]

    return time


def test_the_slow_are_dropped_after_a_short_timing():
    calls = []
    final, dropped = race(list(TIMES)[::-1], replay(calls))
    assert list(final) == ["s0", "s1", "s2", "s3"]
    assert final | dropped == TIMES
    assert [(len(some), is_final) for some, is_final in calls] == [(12, False), (4, True)]


def test_the_best_of_each_class_reaches_the_final():
    final, _ = race(list(TIMES), replay([]), [{"s9", "s7"}, {"s11"}, set()])
    assert list(final)[4:] == ["s7", "s11"]


def test_an_infinite_margin_drops_nothing():
    assert race(list(TIMES), replay([]), margin=inf) == (TIMES, {})


def test_only_a_tie_goes_to_the_favourite():
    assert standings({"new": 100.0, "known": 100.5}, {"known"})[0] == "known"
    assert standings({"new": 100.0, "known": 102.0}, {"known"})[0] == "new"


def test_solutions_that_share_a_kernel_are_entered_on_top_unless_calls_are_long():
    short, long = ({each: scale * (1 + each) for each in range(100)} for scale in (1, 5000))
    assert shortlist(short, lambda each: each) == list(range(KERNELS))
    assert shortlist(short, lambda each: each // 2) == list(range(ENTRANTS))
    assert shortlist(long, lambda each: each // 2) == list(range(KERNELS))
    assert shortlist(short, lambda each: each if each >= 90 else None, 2) == [90, 91]


def test_a_reduced_problem_keeps_its_edges_padding_and_scale_blocks():
    kind = ProblemType(DType.E4M3, DType.E4M3, DType.BF16, scale_b=Scale(128, 128))
    solution = Solution.parse("portable 64x32x32 w4 s2")
    small = for_interpreter(Problem(kind, 4099, 4096, 8200, 9, a=Storage(8203, 5)), solution)
    assert small == Problem(kind, 67, 256, 136, 2, a=Storage(139, 5))
    assert for_interpreter(Problem(kind, 99, 111, 64), solution) == Problem(kind, 99, 111, 64)
