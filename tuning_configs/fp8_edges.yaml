# fp8 in and out, on sizes that leave ragged tiles. With alpha 2, some results are past fp8's range and must clamp.
GlobalParameters:
  NumElementsToValidate: -1
  DataInitTypeAlpha: 2
  DataInitTypeBeta: 1

BenchmarkProblems:
  - - {OperationType: GEMM, DataType: F8, DestDataType: F8, TransposeA: False, TransposeB: True, Batched: True}
    - ForkParameters:
        - MatrixInstruction:
            - [16, 16, 32, 1, 1, 1, 1, 1, 1]  # 16x16 on one wave
            - [16, 16, 32, 1, 1, 1, 1, 2, 2]  # 32x32 on four
            - [32, 32, 16, 1, 1, 1, 1, 1, 1]  # 32x32 on one
            - [32, 32, 16, 1, 1, 1, 1, 2, 2]  # 64x64 on four
        - DepthU: [64]
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Range: [[99, 1, 117], [111], [1], [64]]
