"""Tensile's vocabulary, over all its dialects. These lists tell a misspelt key from one that has no effect here."""

from __future__ import annotations

from typing import Literal

ACTIVATIONS: dict[str, str | None] = {
    "none": None,
    **{name: name for name in ("abs", "clamp", "drelu", "exp", "relu", "sigmoid", "silu", "swish", "tanh")},
    "clippedrelu": "clipped_relu",
    "dgelu": "dgelu_tanh",
    "gelu": "gelu_tanh",
    "geluscaling": "gelu_scaling",
    "leakyrelu": "leaky_relu",
}
BIAS_SOURCES: dict[str, Literal["a", "b", "out"]] = {"a": "b", "b": "a", "d": "out"}


def _for_tensors(stems: str, tensors: str) -> list[str]:
    return [stem + tensor for stem in stems.split() for tensor in ("", *tensors.split())]


# Fork parameters that steer Tensile's assembly writer, where Triton's compiler decides for itself.
NO_COUNTERPART = (
    *_for_tensors(
        """
        DirectToLds DirectToVgpr GlobalLoadVectorWidth GlobalRead2 GlobalReadCoalesceGroup GlobalReadCoalesceVector
        GlobalReadVectorWidth LdsBlockSizePerPad LdsPad LocalRead2 LocalWrite2 NumLoadsCoalesced
        ThreadSeparateGlobalRead TransposeLDS UnrollMajorLDS VectorWidth WaveSeparateGlobalRead
        """,
        "A B MXSA MXSB Metadata",
    ),
    *_for_tensors("NonTemporal NonVolatile TemporalHint", "A B C D E MXSA MXSB Metadata WS Gate"),
    *"""
    ActivationAlt ActivationFuncCall ActivationFused AdaptiveGemm AdaptiveGemmGSUA AdaptiveGemmNTAB AggressivePerfMode
    AssertFree1DivByMT1LowbitGT1 AssertKRingShiftTailWrapOnly AssertMinApproxSize AtomicAddC BAddrInterleave BufferLoad
    BufferStore CheckDimOverflow CheckTensorDimAsserts ClusterBarrier ClusterDim ClusterLocalRead CodeObjectVersion
    CompactLoopStore ConvertAfterDS CustomKernel CustomKernelName DebugPersistentKernelLoopForever DebugStreamK
    DelayRemainingArguments DepthULdsDivisor DirectToVgprSparseMetadata DisableAtomicFail DisableKernelPieces
    DisableVgprOverlapping DtlPlusLdsBuf EdgeType EnableF32XdlMathOp EnableMatrixInstruction ExpandPointerSwap
    ExpertSchedulingMode ExtraLatencyForLR ExtraMiLatencyLeft ForceDisableShadowInit ForceStoreSC1 ForceUnrollSubIter
    Fp16AltImplRound FractionalLoad GlobalReadPerMfma GlobalSplitUAlgorithm GlobalSplitUAtomicAdd GlobalSplitUCoalesced
    GlobalSplitUSummationAssignmentRoundRobin GlobalSplitUWorkGroupMappingRoundRobin GlobalWriteVectorWidth
    GroupLoadStore HalfPLR ISA InitCIterWmma InnerUnroll InterleaveAlpha InternalSupportParams KRingShift KernelLanguage
    LDSSegmentInterleave LDSTrInst LDSTrInstA LDSTrInstB LocalDotLayout LocalReadVectorWidthA LocalReadVectorWidthB
    LocalWritePerMfma LoopDoWhile LoopTail MACInstruction MFMA_BF16_1K MIArchVgpr MIBlock MIInputPerThread
    MIInputPerThreadA MIInputPerThreadB MIInputPerThreadMetadata MXLoadInst MXScaleFormat MacroTile MagicDivAlg
    MatrixInstB MatrixInstBM MatrixInstBN MatrixInstK MatrixInstM MatrixInstN MaxLDS MaxVgprNumber MbskPrefetchMethod
    MbskPrefetchOpt MemoryModifierFormat MinGRIncPerMfma MinKForGSU MinVgprNumber NoReject NumElementsPerBatchStore
    NumThreads OptNoLoadLoop OptPreLoopVmcnt PackBatchDims PackFreeDims PackGranularity PackSummationDims
    PerformanceSyncLocation PerformanceWaitCount PerformanceWaitLocation PersistentKernel PersistentKernelAlongBatch
    PersistentXCCMapping PlusLdsBuf PreciseBoundsCheck PrefetchAcrossPersistent PrefetchAcrossPersistentMode PrefetchGL2
    PrefetchGlobalReadA PrefetchGlobalReadB PrefetchLocalRead PreloadKernArgs PreloadKernelArguments ReplacementKernel
    ReuseAcrossPersistent SFCWGM ScheduleGROverBarrier ScheduleGlobalRead ScheduleIterAlg ScheduleLocalWrite SourceSwap
    SpaceFillingAlgo Sparse SplitGlobalRead StaggerU StaggerUMapping StaggerUStride StoreCInUnroll StoreCInUnrollExact
    StoreCInUnrollInterval StoreCInUnrollPostLoop StorePriorityOpt StoreRemapVectorWidth StoreSyncOpt StoreVectorWidth
    StreamKAtomic StreamKFixupTreeReduction StreamKForceDPOnly StreamKWorkStealing StreamKXCCMapping SuppressNoLoadLoop
    SwInstructionPrefetch SwapGlobalReadOrder TDMFuse TDMInst TDMIterateMode TDMLoadWaveSync TDMPlusLdsBuf TDMSplit
    TailloopInNll UnrollIncIsDepthU UnrollLoopSwapGlobalReadOrder UnrollMemFence
    Use64bShadowLimit Use64bShadowLimitMX UseCustomMainLoopSchedule UseDot2F32XEmulation UseDualFMAC UseF32XEmulation
    UseInstOffsetForGRO UseMFMAF32XEmulation UsePLRPack UseSgprForGRO UseSubtileImpl VectorAtomicWidth VectorStore
    VgprForLocalReadPacking WaveSplitK WorkAssignment WorkGroupMappingType WorkGroupMappingXCC WorkGroupMappingXCCGroup
    WorkGroupReduction WorkQueueStealing
    """.split(),
)

# ProblemType keys that describe a problem which tritongemm cannot run, whenever they are set.
UNSUPPORTED = """
    Sparse Fp16AltImpl StochasticRounding SwizzleTensorA SwizzleTensorB B2BGemm UseGateResidual UseScaleD UseScaleDVec
    SetConstStrideA SetConstStrideB ZeroPadA ZeroPadB MirrorDimsA MirrorDimsB MirrorDimsMXSA MirrorDimsMXSB FusedGemmA2A
    ScaleBlockSizeA ScaleBlockSizesA ScaleZeroPointA
""".split()

PROBLEM_TYPE = (
    *UNSUPPORTED,
    *"""
    Activation ActivationType Batched BiasDataTypeList BiasSrc ComplexConjugateA ComplexConjugateB DataType DataTypeA
    DataTypeAmaxD DataTypeB DataTypeE DataTypeMXSA DataTypeMXSB DestDataType F32XdlMathOp Gradient GroupedGemm
    MXBlockA MXBlockB MacDataTypeA MacDataTypeB OperationType OutputAmaxD SetConstStrideBias StridedBatched TransposeA
    TransposeB UseBeta UseBias UseE UseScaleAB UseScaleAlphaVec UseScaleCD
    """.split(),
    # These have no effect. Sums and the epilogue are always in fp32 or wider.
    *"""
    ActivationComputeDataType ActivationGuard ActivationHPA ActivationNoGuard AllowNoFreeDims ComputeDataType
    ConvolutionConfig Fp16AltImplRound Fp8NoPackUpConversion GateResidualDataTypeList HighPrecisionAccumulate
    IndexAssignmentsA IndexAssignmentsB IndexAssignmentsLD Int4EncodingA MetadataLayout MirrorDimsMetadata NumIndicesC
    NumIndicesLD SetConstStrideGate SilentHighPrecisionAccumulate SupportUserArgs TileAwareSelection UseInitialStrides
    UseInitialStridesAB UseInitialStridesCD isMixMode
    """.split(),
)

GLOBALS = (
    *(
        f"DataInitType{x}"
        for x in "AB A B C E Alpha Beta Bias ScaleA ScaleB ScaleC ScaleD ScaleAlphaVec MXSA MXSB".split()
    ),
    *(f"BufferOffset{x}" for x in "ABCD"),
    *"""
    CEqualD DataInitSeed DataInitValueActivationArgs DataInitValueAlpha DataInitValueBeta Device EnqueuesPerSync
    FlushMemorySize MaxWorkspaceSize NumBenchmarks NumElementsToValidate NumWarmups RotatingBufferSize
    SkipSlowSolutionRatio SyncsPerBenchmark
    """.split(),
    # These have no effect: they steer Tensile's own build, client and printing.
    *_for_tensors("PrintTensor", "A B C D Ref Bias Gate ScaleAlphaVec AmaxD"),
    *"""
    AMDSMIPath Architecture AsanBuild AsmDebug Assembler AssemblerPath BenchmarkClientVersion BenchmarkDataPath
    BenchmarkProblemsPath BoundsCheck BuildGfx1250v0 BuildIdKind CCompiler CMakeBuildType CMakeCFlags CMakeCXXFlags
    CSVExportWinner CSVMergeSameProblemID CheckASMCodeSize CheckSynchronizer ClientArgs ClientBuildPath
    ClientExecutionLockPath ClientLogLevel CmakeCCompiler CmakeCxxCompiler CodeFromFiles CodeObjectVersion
    ConvolutionVsContraction CpuOnly CpuOnlyArch CpuThreads CurrentISA CustomKernelDirectory CxxCompiler DataInitTypeD
    DataInitTypeGate DebugKernel DebugSkipAtomic DebugSkipNonAtomic DeviceLDS DictLibraryLogic DisableAsmComments
    DisableSTWaitCnt DumpTensors EmbedLibrary EmitMainloopTraceMarker EnableAsserts EnableDebugA EnableDebugB
    EnableDebugC EnableGemmA2AFusion EnableHalf EnableMarker ExitAfterKernelGen ExitOnFails ExpandRanges ExpectedValueC
    Experimental ExperimentalLogicDir FlushCount ForceCExpectedValue ForceGenerateKernel ForceRedoBenchmarkProblems
    ForceRedoLibraryClient ForceRedoLibraryLogic GenSolTable GenerateManifestAndExit GenerateSourcesAndExit
    GranularityThreshold HardwareMonitor HccVersion HipClangVersion HybridAssignmentPolicy ISA IcacheRotateCopies
    IcacheRotateSize IgnoreAsmCapCache IndexChars KeepBuildTmp KernelTime LazyLibraryLoading LegacyComponents
    LibraryClientPath LibraryFormat LibraryLogicPath LibraryPrintDebug LibraryUpdateComment LibraryUpdateFile
    LogicFilter LogicFormat LogicPath MXScaleFormat MaxDepthU MaxEnqueuesPerSync MaxFileName MaxLDS MergeFiles
    MinFlopsPerSync MinKForGSU MinimumRequiredVersion NewClient NumElementsToValidateWinner NumMergedFiles
    OffloadBundler OldClientSourceTmp OutputPath PackageLibrary ParallelGpuExecution PerfModelL2ReadBwMul
    PerfModelL2ReadHits PerfModelL2WriteHits PerfModelReadEfficiency PerformanceMetric PinClocks Platform
    PreciseKernelTime PredictionThreshold PrintCodeCommands PrintConvolutionUsage PrintIndexAssignmentInfo
    PrintIndexAssignments PrintLevel PrintSolutionRejectionReason PrintWinnersOnly PristineOnGPU ProblemFromConvolution
    PruneSparseMode PythonProfile ROCmAgentEnumeratorPath ROCmBinPath ROCmPath ROCmSMIPath RocProfCounter RotatingMode
    RuntimeLanguage ScriptPath SeparateArchitectures ShortNames ShowProgressBar SleepPercent SolutionMapHash
    SolutionSelectionAlg SortProblems SourcePath SplitGSU StinkyTofuCoissueIssueCycles StinkyTofuCoissueMarginPercent
    StinkyTofuCoissueMatrixQueueDepth StinkyTofuCoissueMaxMoves StinkyTofuCoissuePatterns StinkyTofuCoissueProfileSet
    StinkyTofuCoissueRepairMode StinkyTofuCoissueScalarLatency StinkyTofuCoissueSearchRadius
    StinkyTofuCoissueTrustUncalibrated StinkyTofuCoissueWaitcntIssueCycles StinkyTofuCoissueWaitcntSettleCycles
    StinkyTofuCostOutputDir StinkyTofuDebugLevel StinkyTofuDebugPass StinkyTofuDsIssueCapMode
    StinkyTofuDsIssueCapSpanCycles StinkyTofuEnableRemarks StinkyTofuModuleOptions StinkyTofuPassOrderSnapshotJson
    StinkyTofuPrintAfterPass StinkyTofuPrintBeforePass StinkyTofuTimePasses StreamKHybridMode SupportedISA
    TimingInstrumentation UnrollLoopEfficiencyEnable UseCompression UseEffLike UseUserArgs ValidateMetadata
    ValidationMaxToPrint ValidationPrintValids VerifyManifest WavefrontWidth WorkingPath
    """.split(),
)
