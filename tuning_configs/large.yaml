# Sizes that fill a GPU, in F32X, fp8 and bf16. The default search adds the built-in candidates to each fork.
GlobalParameters:
  DataInitTypeAlpha: 1
  DataInitTypeBeta: 0

BenchmarkProblems:
  - - {OperationType: GEMM, DataType: S, F32XdlMathOp: X, TransposeA: False, TransposeB: True, Batched: True}
    - ForkParameters:
        - MatrixInstruction:
            - [16, 16, 8, 1, 1, 4, 4, 2, 2]  # 128x128
        - DepthU: [32]
      BenchmarkFinalParameters: &sizes
        - ProblemSizes:
            - Exact: [4096, 4096, 1, 4096]
            - Exact: [8192, 8192, 1, 8192]

  - - {OperationType: GEMM, DataType: F8, DestDataType: B, TransposeA: False, TransposeB: True, Batched: True}
    - ForkParameters:
        - MatrixInstruction:
            - [32, 32, 16, 1, 1, 2, 2, 2, 2]  # 128x128
        - DepthU: [128]
      BenchmarkFinalParameters: *sizes

  # NN is a @ b.
  - - {OperationType: GEMM, DataType: B, TransposeA: False, TransposeB: False, Batched: True}
    - &bf16
      ForkParameters:
        - MatrixInstruction:
            - [16, 16, 16, 1, 1, 4, 4, 4, 2]  # 256x128
        - DepthU: [64]
      BenchmarkFinalParameters: *sizes

  # TN is F.linear.
  - - {OperationType: GEMM, DataType: B, TransposeA: True, TransposeB: False, Batched: True}
    - *bf16
