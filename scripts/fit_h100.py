"""Fit the H100's rates and kernel factors to recorded timings. It needs scipy, and no GPU.

python scripts/fit_h100.py results/published/h100/timings_fitted.json.gz [--hold-out]

It refines the present figures. With `--hold-out` it leaves out a third, and starts from the defaults, which saw none.
"""

import json
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from scipy.sparse import lil_matrix

from tritongemm.bench.recorded import Recording, read_recordings
from tritongemm.core import ProblemType, Solution, target_named
from tritongemm.selection.candidates import searched
from tritongemm.selection.cost import (
    CALIBRATION,
    Calibration,
    Factors,
    Rates,
    Terms,
    Traits,
    calibration_of,
    kernel_name,
    kernels_of,
    terms_of,
    times_us,
    traits_of,
)

TARGET = target_named("sm_90")
FAR = 1.6  # of a solution this much slower than the best, the model need only know that it is
SHARED_ERROR = 0.75  # the part of a problem's mean error that is forgiven, since it changes no ranking
FACTOR_PULL, RATE_PULL = 0.15, 0.05  # toward 1, and toward the defaults


def fit(recordings: list[Recording], start: Calibration) -> tuple[Rates, dict[str, list[float]]]:
    names: dict[str, int] = {}
    solutions: dict[ProblemType, dict[Solution, int]] = defaultdict(dict)
    cases = []
    for recording in recordings:
        problem, known = recording.problem, set(searched(recording.problem, TARGET))
        if not (near := {solution: time for solution, time in recording.times.items() if solution in known}):
            continue
        which = [names.setdefault(kernel_name(problem.type, solution, TARGET), len(names)) for solution in near]
        places = [solutions[problem.type].setdefault(solution, len(solutions[problem.type])) for solution in near]
        cases.append((problem, np.array(places), np.array(which), np.array(list(near.values()))))
    kernels = {kind: kernels_of(kind, list(every), TARGET) for kind, every in solutions.items()}
    named = {kind: [names[kernel_name(kind, each, TARGET)] for each in every] for kind, every in solutions.items()}
    count, width = len(Rates()), len(Factors())

    def unpack(logs: np.ndarray) -> tuple[Rates, np.ndarray]:
        return Rates(*(np.exp(logs[:count]) * Rates()).tolist()), np.exp(logs[count:]).reshape(-1, width)

    def errors(logs: np.ndarray) -> list[np.ndarray]:
        rates, factors = unpack(logs)
        found = []

        @cache
        def terms(kind: ProblemType, traits: Traits) -> Terms:
            return terms_of(
                kind, traits, kernels[kind]._replace(factors=Factors(*factors[named[kind]].T)), rates, TARGET
            )

        for problem, places, _, times in cases:
            estimates = times_us(problem, terms(problem.type, traits_of(problem)), rates, TARGET)[places]
            far = FAR * times.min()
            found.append(np.log(estimates / np.where(times > far, np.minimum(estimates.clip(far), times), times)))
        return found

    ratios = [rate / default if default else 1.0 for rate, default in zip(start.rates, Rates(), strict=True)]
    logs = np.log(np.concatenate([ratios, *(start.kernels.get(name, Factors()) for name in names)]))
    pull = np.r_[[RATE_PULL] * count, [FACTOR_PULL] * width * len(names)]
    weights = np.concatenate([(times.min() / times).clip(1 / FAR) for *_, times in cases])
    which = np.concatenate([case[2] for case in cases])
    touches = lil_matrix((len(which) + len(logs), len(logs)), dtype=int)
    touches[: len(which), :count] = 1
    for column in range(width):
        touches[np.arange(len(which)), count + width * which + column] = 1
    touches[len(which) + np.arange(len(logs)), np.arange(len(logs))] = 1
    offsets = np.zeros(len(which))
    for _ in range(4):

        def residuals(x: np.ndarray, offsets: np.ndarray = offsets) -> np.ndarray:
            return np.r_[(np.concatenate(errors(x)) - offsets) * weights, pull * x]

        logs = least_squares(residuals, logs, jac_sparsity=touches, loss="soft_l1", f_scale=0.05, max_nfev=8).x
        means = (
            np.full(len(e), np.average(e, weights=(c[3].min() / c[3]) ** 4))
            for e, c in zip(errors(logs), cases, strict=True)
        )
        offsets = SHARED_ERROR * np.concatenate(list(means))
    rates, factors = unpack(logs)
    return rates, dict(zip(names, factors.round(3).tolist(), strict=True))


if __name__ == "__main__":
    recorded = read_recordings(Path(sys.argv[1]))
    if "--hold-out" in sys.argv:
        rates, kernels = fit([each for i, each in enumerate(recorded) if i % 3], Calibration(Rates(), {}))
    else:
        rates, kernels = fit(recorded, calibration_of(TARGET))
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(factors)}" for name, factors in sorted(kernels.items()))
    rounded = json.dumps({name: float(f"{value:.4g}") for name, value in rates._asdict().items()}, indent=2)
    (CALIBRATION / "sm_90.json").write_text(f'{{"rates": {rounded},\n"kernels": {{\n{lines}\n}}}}\n')
