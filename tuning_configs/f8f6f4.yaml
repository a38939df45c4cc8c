# The F8F6F4 problem of rocRoller's tests. In full it is 25 pairs of types, four transposes, two wave tiles, with and
# without MX scales: 400 kernels. These twelve put each type on each side both with and without scales, and run each
# transpose on each wave tile. To run another combination, add an entry.
GlobalParameters:
  NumElementsToValidate: -1
  DataInitValueAlpha: 2.1  # literal values are tritongemm's extension; see docs/tensile.md
  DataInitValueBeta: 0.75

Templates:
  - &plain {OperationType: GEMM, DataType: F8, DestDataType: S, Batched: True}
  - &mx {<<: *plain, MXBlockA: 32, MXBlockB: 32}
  - &wave16
    ForkParameters:
      - MatrixInstruction:
          - [16, 16, 128, 1, 1, 1, 4, 4, 1]  # 64x64
      - DepthU: [256]
    BenchmarkFinalParameters:
      - ProblemSizes:
          - Exact: [128, 192, 1, 1024]
  - &wave32
    ForkParameters:
      - MatrixInstruction:
          - [32, 32, 64, 1, 1, 1, 4, 4, 1]  # 128x128
      - DepthU: [128]
    BenchmarkFinalParameters:
      - ProblemSizes:
          - Exact: [256, 384, 1, 512]

BenchmarkProblems:
  - [{<<: *mx, MacDataTypeA: F8, MacDataTypeB: F8, TransposeA: True, TransposeB: False}, *wave16]
  - [{<<: *mx, MacDataTypeA: F4, MacDataTypeB: F4, TransposeA: True, TransposeB: False}, *wave32]
  - [{<<: *mx, MacDataTypeA: B8, MacDataTypeB: F6, TransposeA: False, TransposeB: True}, *wave16]
  - [{<<: *mx, MacDataTypeA: F6, MacDataTypeB: B6, TransposeA: False, TransposeB: False}, *wave32]
  - [{<<: *mx, MacDataTypeA: B6, MacDataTypeB: B8, TransposeA: True, TransposeB: True}, *wave16]
  - [{<<: *mx, MacDataTypeA: F8, MacDataTypeB: F4, TransposeA: False, TransposeB: True}, *wave32]
  - [{<<: *plain, MacDataTypeA: F8, MacDataTypeB: B8, TransposeA: True, TransposeB: False}, *wave32]
  - [{<<: *plain, MacDataTypeA: F4, MacDataTypeB: F8, TransposeA: True, TransposeB: False}, *wave16]
  - [{<<: *plain, MacDataTypeA: B8, MacDataTypeB: B6, TransposeA: False, TransposeB: False}, *wave16]
  - [{<<: *plain, MacDataTypeA: F6, MacDataTypeB: F4, TransposeA: True, TransposeB: True}, *wave32]
  - [{<<: *plain, MacDataTypeA: B6, MacDataTypeB: F6, TransposeA: True, TransposeB: False}, *wave16]
  - [{<<: *plain, MacDataTypeA: F4, MacDataTypeB: B8, TransposeA: False, TransposeB: False}, *wave16]
