"""Write the problems of a shipped table. To make one, with the target's GPU present if it is to be measured:

python scripts/shipped_grid.py sm_90 grid.yaml
python -m tritongemm.tune grid.yaml --target sm_90 --search served --out DIR
cp DIR/table.json tritongemm/selection/tables/sm_90.json
"""

import sys
from collections.abc import Iterator
from itertools import product

from tritongemm.bench.classes import LAYOUTS, f32x, kinds
from tritongemm.core import DType, Problem, Target, target_named
from tritongemm.formats import write_shapes

TOKENS = (1, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192)
WIDTHS = (1024, 4096, 14336)
WEIGHTS = ((1024, 1024), (4096, 4096), (14336, 4096), (4096, 14336))


def cubes(*sides: int) -> list[tuple[int, int, int]]:
    return [(side, side, side) for side in sides]


def grid(target: Target) -> Iterator[Problem]:
    fp8, layers = target.fp8[0], [(m, *weight) for m in (16, 128, 512, 2048, 8192) for weight in WEIGHTS]
    for types, sizes in (
        (kinds(DType.BF16, "TN"), list(product(TOKENS, WIDTHS, WIDTHS))),
        (kinds(DType.BF16, *LAYOUTS[1:]), list(product((256, 1024, 4096), WIDTHS[:2], WIDTHS[:2]))),
        (kinds(DType.FP16, *LAYOUTS), cubes(1024, 4096)),
        (kinds(fp8, "TN"), layers),
        (kinds(fp8, *LAYOUTS[1:]), cubes(1024, 2048, 4096)),
        (f32x(*LAYOUTS), cubes(128, 512, 1024, 2048, 4096)),
        (kinds(DType.FP32, *LAYOUTS), cubes(128, 512, 1024, 2048, 4096)),
        (kinds(DType.INT8, "TN"), cubes(1024, 4096)),
    ):
        yield from (Problem(kind, *size) for kind in types for size in sizes)


if __name__ == "__main__":
    write_shapes(sys.argv[2], dict.fromkeys(grid(target_named(sys.argv[1])), 1))
