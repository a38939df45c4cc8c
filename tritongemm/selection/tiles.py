"""The tiles of the built-in solutions, written for 16-bit operands. The thin and narrow kernels' are by width."""

from __future__ import annotations

from dataclasses import replace

from tritongemm.core import Solution


def _parse(kernel: str, text: str, common: str = "") -> list[Solution]:
    return [Solution.parse(f"{kernel} {words} {common}") for words in text.split(",")]


# Twelve kernels serve a 16-bit weight at every token count, so that a server compiles no more than that.
HOPPER = _parse(
    "hopper",
    """16x64x256 w4 s5 swap, 64x64x128 w4 s6, 64x128x128 w4 s4, 192x64x64 w4 s6, 160x128x64 w8 s5 swap,
    128x192x64 w8 s5 group_m=16, 128x256x64 w8 s4 group_m=16""",
)
PINGPONG = _parse("hopper", "128x128x64 w8 s6, 128x160x64 w8 s5 group_m=16, 192x128x64 w8 s5", "pingpong")
# Swapped, the last of these holds a layer's bias in a few registers, and so spills less.
FOR_ACTIVATIONS = PINGPONG[:-1] + _parse("hopper", "128x192x64 w8 s5 swap pingpong")
FOR_TF32 = replace(PINGPONG[-1], prepare="fp16")
# A consumer that promotes needs the other one at the tensor cores meanwhile.
COOPERATIVE = _parse("hopper", "32x64x128 w4 s4 swap, 96x128x64 w8 s7 swap, 128x64x128 w8 s4, 128x128x64 w8 s6")
FEW_ROWS = _parse("hopper", "32x64x128 w4 s4, 48x64x128 w4 s7", "swap")  # served where the thin kernel cannot run
HOPPER_SEARCHED = _parse(
    "hopper",
    """16x64x128 w4 s5 swap, 64x32x128 w4 s4, 64x64x128 w4 s6 swap, 64x96x128 w4 s5, 128x160x64 w8 s5, 256x128x64 w8 s4,
    96x256x64 w8 s4 swap, 128x96x64 w8 s7, 128x144x64 w8 s5, 128x224x64 w8 s4 group_m=16, 144x128x64 w8 s5 swap,
    192x96x64 w4 s5, 192x128x64 w8 s5 swap, 192x256x64 w8 s3 swap, 256x160x64 w8 s3, 256x192x64 w8 s3""",
)
DECODING = _parse(
    "hopper",
    "16x64x256 w4 s4, 32x64x128 w4 s6, 32x64x256 w4 s4, 64x64x128 w4 s4, 64x128x128 w8 s6, 128x128x128 w8 s4",
    "swap",
)
THIN = {  # by the bits of a weight
    32: _parse("thin", "8x16x256 w8 s1, 8x16x512 w16 s1", "swap group_m=1 prepare=planes waves_per_eu=4"),
    16: _parse("thin", "8x16x1024 w8 s1, 16x16x1024 w8 s1", "swap group_m=1 waves_per_eu=4"),
    8: _parse(
        "thin",
        """8x16x1024 w8 s1 waves_per_eu=8, 8x16x2048 w16 s1 waves_per_eu=4, 16x16x1024 w16 s2 waves_per_eu=4,
        16x32x256 w4 s2 waves_per_eu=4, 16x32x512 w8 s2 waves_per_eu=4""",
        "swap group_m=1",
    ),
    4: _parse("thin", "8x16x512 w4 s1, 8x16x1024 w8 s1, 8x16x2048 w16 s1", "swap group_m=1 waves_per_eu=8"),
}
# For fp4 weights whose rows the narrow kernel does not take, such as fp8 ones.
TALLER_THIN = _parse("thin", "16x32x1024 w8 s1", "swap group_m=1 waves_per_eu=4")
NARROW = {
    8: _parse(
        "narrow",
        "8x16x1024 w8 s3, 8x32x512 w4 s2, 16x16x512 w4 s4, 16x32x512 w4 s3, 16x64x256 w4 s3, 32x64x256 w4 s3",
        "swap group_m=1",
    ),
    4: _parse(
        "narrow",
        """8x16x512 w4 s4, 8x16x1024 w8 s4, 8x32x512 w4 s2, 8x32x512 w4 s3, 8x32x512 w4 s6, 8x32x1024 w8 s2,
        8x64x256 w4 s4, 8x64x512 w8 s4, 16x32x512 w4 s2, 16x32x512 w4 s4, 16x64x256 w4 s3, 24x64x256 w4 s2,
        32x32x512 w4 s2, 32x64x256 w4 s2""",
        "swap group_m=1",
    ),
}
BATCHED = _parse(
    "portable",
    """32x64x32 w2 s2 waves_per_eu=3, 64x64x32 w4 s2 waves_per_eu=4, 64x32x64 w4 s1 waves_per_eu=6,
    64x64x64 w4 s1 waves_per_eu=5, 64x96x64 w4 s1 waves_per_eu=3, 64x128x64 w4 s1 waves_per_eu=3""",
    "group_m=1",
)
SMALL = _parse("portable", "16x16x64 w4 s1, 16x16x128 w4 s1, 16x16x256 w4 s1, 32x32x64 w4 s3", "group_m=1")
SMALL += _parse("portable", "64x64x64 w4 s3")
PLANES = _parse("portable", "16x64x64 w4 s4 swap, 32x64x64 w4 s4 swap, 64x64x64 w4 s3")
LARGE = _parse("portable", "16x64x128 w4 s5 swap, 128x64x64 w4 s3, 128x128x64 w8 s3, 128x256x64 w8 s3")
DOUBLES = _parse("portable", "16x64x128 w4 s5 swap, 64x32x64 w2 s4")
CDNA = _parse(
    "portable",
    """16x32x256 w2 s2, 32x16x256 w2 s2, 16x64x128 w4 s2, 64x16x128 w4 s2, 32x32x256 w4 s2,
    16x128x64 w4 s2, 128x16x64 w4 s2, 64x32x128 w4 s2, 64x64x128 w4 s2, 64x128x64 w4 s2,
    128x96x64 w4 s2, 128x128x64 w4 s2, 16x256x64 w4 s2, 256x16x64 w4 s2, 32x256x32 w4 s2,
    256x32x32 w4 s2, 64x256x32 w4 s2, 256x64x32 w4 s2, 128x256x64 w8 s2, 256x256x32 w8 s2""",
)
CDNA_SEARCHED = _parse(
    "portable", "32x64x128 w4 s2, 48x64x128 w4 s2, 64x48x128 w4 s2, 96x128x64 w4 s2, 128x64x64 w4 s2, 256x128x64 w8 s2"
)
