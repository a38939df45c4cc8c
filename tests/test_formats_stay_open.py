"""Files that a release wrote. Every later release must open them whole, so they are never regenerated."""

import csv
import json
from pathlib import Path

import torch

import tritongemm
from tritongemm.core.keys import type_from_key

FORMAT_1 = Path(__file__).with_name("fixtures") / "format1"


def test_a_format_1_table_opens_whole():
    stored, table = json.loads((FORMAT_1 / "table.json").read_text()), tritongemm.load_table(FORMAT_1)
    found = {
        type_from_key(key).key: [[*size, str(row.solution), *row[1:]] for size, row in grid.items()]
        for key, grid in table.grids.items()
    }
    assert found == stored["types"]
    assert table.stamp._asdict() == stored["stamp"]


def test_gemm_serves_from_a_format_1_table():
    tritongemm.load_table(FORMAT_1)
    a = torch.empty(4096, 4096, device="meta")
    plan = tritongemm.explain(a.T, a, precision="tf32", target="sm_90")
    assert (str(plan.solution), plan.source) == ("hopper 128x256x64 w8 s4 group_m=16 prepare=fp16", "exact")
    assert str(FORMAT_1) in plan.reason


def test_format_1_results_open_whole():
    with open(FORMAT_1 / "results.csv", newline="") as file:
        stored = list(csv.DictReader(file))
    frame = tritongemm.load_results(FORMAT_1)
    assert len(frame) == len(stored)
    for name in stored[0]:
        for cell, value in zip((row[name] for row in stored), frame[name].tolist(), strict=True):
            assert not cell or cell == str(value), name
    assert len(tritongemm.winners(frame)) == sum(row["winner"] == "True" for row in stored) > 0
