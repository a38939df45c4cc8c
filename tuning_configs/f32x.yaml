# F32X: fp32 operands, rounded to 10 mantissa bits before they are multiplied. One 128x128x16 tile on 2x2 waves.
GlobalParameters:
  NumElementsToValidate: -1
  DataInitTypeAlpha: 1
  DataInitTypeBeta: 0

BenchmarkProblems:
  - - {OperationType: GEMM, DataType: S, F32XdlMathOp: X, TransposeA: False, TransposeB: True, Batched: True}
    - &sweep
      ForkParameters:
        - MatrixInstruction:
            - [16, 16, 8, 1, 1, 4, 4, 2, 2]
        - DepthU: [16]
        - PrefetchGlobalRead: [2]
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Exact: [128, 128, 1, 128]  # M, N, batch, K

  - - {OperationType: GEMM, DataType: S, F32XdlMathOp: X, TransposeA: True, TransposeB: False, Batched: True}
    - *sweep
