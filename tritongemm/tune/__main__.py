"""`python -m tritongemm.tune`, which is `tritongemm tune`."""

from tritongemm.cli import tune_main

tune_main()
