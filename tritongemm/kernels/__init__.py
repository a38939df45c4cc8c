"""Triton and Gluon source.

Both operands are seen as rows by K, so b is read transposed and one loader serves both. Kernel arguments are the named
tuples of `parameters`; a field that is None, and every field of a Config, is fixed when the kernel compiles.
"""
