"""Tensile configs in all three dialects: classic, TensileLite and its later form."""
