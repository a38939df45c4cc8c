# The F8NT and F8TN problems of rocRoller's tests: 33 by 17 tiles, four K steps, fp32 out.
GlobalParameters:
  NumElementsToValidate: -1
  DataInitValueAlpha: 2.1  # literal values are tritongemm's extension; see docs/tensile.md
  DataInitValueBeta: 0.75

BenchmarkProblems:
  - - {OperationType: GEMM, DataType: F8, DestDataType: S, TransposeA: False, TransposeB: True, Batched: True}
    - &f8nt
      ForkParameters:
        - MatrixInstruction:
            - [16, 16, 32, 1, 1, 4, 2, 4, 1]  # 256x32
        - DepthU: [64]
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Exact: [8448, 544, 1, 256]

  - - {OperationType: GEMM, DataType: B8, DestDataType: S, TransposeA: False, TransposeB: True, Batched: True}
    - *f8nt

  - - {OperationType: GEMM, DataType: F8, DestDataType: S, TransposeA: True, TransposeB: False, Batched: True}
    - ForkParameters:
        - MatrixInstruction:
            - [16, 16, 32, 1, 1, 1, 1, 4, 1]  # 64x16
        - DepthU: [64]
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Exact: [2112, 272, 1, 256]
