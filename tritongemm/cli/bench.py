"""`tritongemm bench`."""

from __future__ import annotations

import json
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any

import typer
from typer import Argument, Option

from tritongemm.cli.console import Reporter, print_columns, say
from tritongemm.core import InputError
from tritongemm.core.files import write_atomically

PARTS = ("main", "features", "between", "accuracy", "selection", "tuning")


def bench(
    parts: Annotated[
        list[str] | None, Argument(metavar="[PART]...", help=f"Of {', '.join(PARTS)}; by default the first three.")
    ] = None,
    only: Annotated[list[str] | None, Option("--class", help="Only the classes whose names hold this text.")] = None,
    draws: Annotated[int, Option(min=1, help="Random shapes for each class; six times as many for selection.")] = 8,
    seed: Annotated[int, Option(help="Another seed draws other shapes.")] = 0,
    max_autotune: Annotated[bool, Option("--max-autotune", help="Time torch.compile's max-autotune too.")] = False,
    out: Annotated[Path, Option("--out", "-o", help="The folder for each part's JSON.")] = Path("results/bench"),
) -> None:
    """Time gemm beside torch on the GPU. The exit status is 1 if a result is wrong."""
    if unknown := set(parts or ()).difference(PARTS):
        raise InputError(f"there is no part {unknown.pop()!r}; the parts are {', '.join(PARTS)}")
    from tritongemm.bench import card
    from tritongemm.bench import parts as runs

    target, wrong = card.present_target(), False
    out.mkdir(parents=True, exist_ok=True)
    for part in parts or PARTS[:3]:
        with Reporter(part) as reporter:
            if part == "selection":
                figures = runs.selection(target, 6 * draws, seed, out, reporter)
            elif part == "accuracy":
                figures = runs.accuracy(target, seed)
            elif part == "tuning":
                figures = runs.tuning(out)
            else:
                figures = {"classes": runs.speed(part, only or [""], target, draws, seed, max_autotune, reporter)}
        write_atomically(out / f"{part}.json", json.dumps({**card.stamp(), "seed": seed, **figures}, indent=1) + "\n")
        if "classes" in figures:
            wrong |= _print_classes(figures["classes"])
        else:
            print(json.dumps(figures, indent=1))
    raise typer.Exit(int(wrong))


def _print_classes(classes: list[dict[str, Any]]) -> bool:
    """Returns whether any result was wrong."""
    shapes = [(each["class"], shape) for each in classes for shape in each.get("shapes", ())]
    figures = ("time_us", "tflops", "tbps", "roofline", "ratio")
    print_columns(
        ("class", "m x n x k x batch", "us", "TFLOPS", "TB/s", "roofline", "ratio", "rivals, us", "solution"),
        (
            (
                name,
                "x".join(map(str, x["size"])),
                *(x[key] for key in figures),
                ", ".join(f"{way} {us}" for way, us in x["rivals_us"].items()),
                x["solution"],
            )
            for name, x in shapes
        ),
    )
    print()
    columns = ("class", "ratio", "floor", "real_ratio", "least", "most")
    print_columns(
        ("class", "ratio", "floor", "real shapes", "least", "most"),
        ([each.get(key) or "-" for key in columns] for each in classes),
    )
    if ratios := [each["ratio"] for each in classes if each["ratio"]]:
        print(f"geometric mean: {geometric_mean(ratios):.3f}\n")
    for name, shape in shapes:
        if shape["fault"]:
            say("error", f"{name}, {shape['size']}, {shape['solution']}: {shape['fault']}")
    return any(shape["fault"] for _, shape in shapes)
