"""`python -m tritongemm`, which is `tritongemm`."""

from tritongemm.cli import main

main()
