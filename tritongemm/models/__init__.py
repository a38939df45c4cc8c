"""From a PyTorch model to tuned GEMMs: capture its shapes, move its layers onto `gemm`, and compile ahead."""
