"""`tritongemm conformance`."""

from __future__ import annotations

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tritongemm.cli.console import Reporter, printable, say
from tritongemm.cli.tune import Cluster, Jobs, TimeLimit
from tritongemm.core.files import write_atomically
from tritongemm.tune import conformance as checks
from tritongemm.tune.session import Session
from tritongemm.tune.tuner import TIME_LIMIT


def conformance(
    corpus: Annotated[Path, Argument(help="A folder of Tensile configs.")],
    map_only: Annotated[bool, Option("--map-only", help="Read and map, and compile nothing.")] = False,
    interpret: Annotated[
        bool, Option("--interpret", help="Validate gfx942's solutions in the interpreter too.")
    ] = False,
    out: Annotated[Path | None, Option("--out", "-o", help="Write the counts to this file as JSON.")] = None,
    cluster: Cluster = None,
    time_limit: TimeLimit = TIME_LIMIT,
    jobs: Jobs = None,
) -> None:
    """Map every config; for each problem type, compile a solution for gfx942 and validate one on the GPU, if any.

    The exit status is 1 if anything fails.
    """
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
    with Reporter("checking") as reporter, nullcontext() if map_only else Session(cluster, time_limit, jobs) as session:
        stages = checks.conformance(corpus, session, interpret, reporter)
    faults = [f"not {name}: {fault}" for name, stage in stages.items() for fault in stage["faults"]]
    for fault in faults:
        say("error", fault)
    for name, stage in stages.items():
        print(f"{name}:")
        for label, value in (stage | {"faults": len(stage["faults"])}).items():
            text = ", ".join(f"{count} {what}" for what, count in value.items()) if isinstance(value, dict) else value
            print(printable(f"  {label.replace('_', ' '):<24}{text}"))
    if out:
        write_atomically(out, json.dumps(stages, indent=1) + "\n")
    raise typer.Exit(1 if faults else 0)
