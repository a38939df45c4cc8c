"""Benchmarks beside torch and beside triton.autotune, and the measurements behind the cost model."""
