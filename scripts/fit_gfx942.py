"""Fit gfx942's rates to the tiles that hipBLASLt ships, on every other row, and score them on the rest.

python scripts/fit_gfx942.py WINNERS.csv [--score-only]

The CSV has the columns dtype, trans, m, n, batch, k, mt0 and mt1, in BLAS axes. No time in it was measured here.
The script needs scipy.
"""

import csv
import json
import sys

import numpy as np
from scipy.optimize import minimize

from tritongemm.bench.classes import kinds
from tritongemm.core import DType, Problem, target_named
from tritongemm.selection.candidates import served
from tritongemm.selection.cost import CALIBRATION, Rates, calibration_of, kernels_of, terms_of, times_us, traits_of

TARGET = target_named("gfx942")
# The rates that decide between tiles, each within what the hardware allows.
BOUNDS = {
    "portable_share": (0.4, 0.9),
    "cache_bytes": (2e4, 1.3e5),
    "step": (0.005, 0.5),
    "memory_share": (0.5, 0.95),
    "launch": (1.5, 5.0),
    "latency": (0.2, 2.5),
    "crowding": (0.01, 0.7),
    "rereading": (0.02, 0.5),
    "tile": (0.05, 3.0),
    "split": (0.5, 8.0),
    "split_byte": (2e-6, 1e-4),
    "crossing_byte": (5e-5, 4e-4),
    "store_byte": (5e-6, 2e-4),
    "short_run": (0.01, 1.0),
}
FIXED = Rates(launch=3.0, memory_share=0.8, crossing_byte=1e-4, straddle_16=1.0, straddle_32=1.0, straddle_64=1.0)


def case(row: dict[str, str]) -> tuple:
    dtype = TARGET.fp8[0] if row["dtype"] == "fp8" else DType.parse(row["dtype"])
    (kind,) = kinds(dtype, row["trans"])
    problem = Problem(kind, *(int(row[name]) for name in ("n", "m", "k", "batch")))
    return problem, kernels_of(kind, served(kind, TARGET), TARGET), int(row["mt0"]) * int(row["mt1"])


def misses(cases: list[tuple], rates: Rates, sharpness: float = 1e4) -> np.ndarray:
    """For each row, the chance that the chosen tile's area is off by more than 2x.

    At a low sharpness near ties are drawn by lot, which keeps the fit from leaning on them.
    """
    found, terms = [], {}
    for problem, kernels, area in cases:
        if (key := (problem.type, traits_of(problem))) not in terms:
            terms[key] = terms_of(*key, kernels, rates, TARGET)
        times = times_us(problem, terms[key], rates, TARGET)
        chances = (times.min() / times) ** sharpness
        found.append(chances @ (abs(np.log2(kernels.block_m * kernels.block_n / area)) > 1) / chances.sum())
    return np.array(found)


def fit(cases: list[tuple]) -> Rates:
    """Make the shipped tiles likely. The floor under each chance keeps rows that no model explains from leading."""
    bounds = np.log(list(BOUNDS.values()))

    def rates_of(logs: np.ndarray) -> Rates:
        return FIXED._replace(**dict(zip(BOUNDS, np.exp(logs).tolist(), strict=True)))

    def loss(logs: np.ndarray) -> float:
        return -np.log(1.05 - misses(cases, rates_of(logs), 10)).mean()

    start = np.log([getattr(FIXED, name) for name in BOUNDS]).clip(*bounds.T)
    best = minimize(loss, start, method="L-BFGS-B", bounds=bounds, options={"maxiter": 18, "eps": 1e-3}).x
    return Rates(*(float(f"{value:.4g}") for value in rates_of(best)))


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8-sig") as file:
        every = [case(row) for row in csv.DictReader(file)]
    rates = calibration_of(TARGET).rates
    if "--score-only" not in sys.argv:
        rates = fit(every[::2])
        (CALIBRATION / "gfx942.json").write_text(json.dumps({"rates": rates._asdict(), "kernels": {}}, indent=2) + "\n")
    scores = {
        name: {"rows": len(rows), "within_2x": round(1 - misses(rows, rates).round().mean(), 4)}
        for name, rows in (("fitted", every[::2]), ("held_out", every[1::2]))
    }
    print(json.dumps(scores))
