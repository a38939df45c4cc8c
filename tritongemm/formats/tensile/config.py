"""A whole Tensile config. Every group is counted before any is expanded, so a file past a limit is refused at once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tritongemm.core import Problem, ProblemType, Target
from tritongemm.formats import blas, limits
from tritongemm.formats.document import Section, Value
from tritongemm.formats.findings import Findings, NoGemms, check_problems
from tritongemm.formats.tensile import names
from tritongemm.formats.tensile.mapping import map_forks
from tritongemm.formats.tensile.problem_type import is_on, k_per_element, operation, problem_types
from tritongemm.formats.tensile.settings import Globals, read_globals
from tritongemm.formats.tensile.sizes import read_sizes
from tritongemm.formats.tensile.sweep import RETIRED, SECTIONS, Sweep, entries_of, read_sweep
from tritongemm.formats.values import Unsupported
from tritongemm.formats.workload import Group

_TOP = ("GlobalParameters", "BenchmarkProblems", "LibraryLogic", "LibraryClient", "TestParameters", "UseCache")
_GROUP = (*SECTIONS, *RETIRED, "BenchmarkFinalParameters", "CustomKernels", "InternalSupportParams")
_RUNS = ("ProblemSizes", "BiasTypeArgs", "ActivationArgs", "FactorDimArgs", "ICacheFlush", "GateTypeArgs")
_NO_SIZES = "a problem type with no sizes"


@dataclass
class _Plan:
    """A group that has been read, with its sizes, types and forks not yet multiplied out."""

    group: Group
    block: Section
    kinds: list[ProblemType]
    sizes: list[blas.Size]
    sweep: Sweep


def architecture(root: Value) -> str | None:
    name = Section(Section(root, _TOP)["LibraryLogic"], ["ArchitectureName"])["ArchitectureName"].plain()
    return name.strip().lower() if isinstance(name, str) else None


def read_config(root: Value, target: Target, overrides: list[Value], found: Findings) -> None:
    if not root.is_mapping or not (top := Section(root, _TOP)):
        raise NoGemms(
            f"{found.file}: this is no Tensile config or shapes.yaml, which have BenchmarkProblems or problems"
        )
    # A key that is there only to hold anchors is common, so only a near miss of a real one is worth a warning.
    found.warnings += (f"{text}; it is ignored" for text in top.complaints("section") if "did you mean" in text)
    for value in Section(root, names.GLOBALS).values():
        found.warnings.append(f"{value.place}: {value.name} is not indented under GlobalParameters; it is ignored")
    shared = read_globals(top["GlobalParameters"], overrides, found.warnings)
    plans = []
    problems = members = combinations = 0
    for plan in _plans(top["BenchmarkProblems"], shared, target, found):
        plans.append(plan)
        problems += len(plan.sizes) * max(len(plan.kinds), 1)
        members += sum(bool(kind.grouping) for kind in plan.kinds) * sum(size.batch for size in plan.sizes)
        combinations += plan.sweep.distinct if plan.kinds else 0
        check_problems(problems, members, plan.group.source)
        what = "fork combinations that differ in a mapped parameter"
        limits.check(combinations, limits.DISTINCT_COMBINATIONS, what, plan.group.source)
    if not (plans or found.errors):
        raise top["BenchmarkProblems"].error("BenchmarkProblems is missing or empty")
    found.groups += (_expanded(plan, shared, target, found) if plan.kinds else plan.group for plan in plans)


def _plans(entries: Value, shared: Globals, target: Target, found: Findings) -> Iterator[_Plan]:
    for entry in entries.items():
        with found.attempt(entry.place):
            if not entry.is_list or not entry.items():
                raise entry.error("each entry of BenchmarkProblems is a list: a problem type, and then its groups")
            first, *groups = entry.items()
            first.name = "a problem type"
            block = Section(first, names.PROBLEM_TYPE)
            found.warnings += (f"{text}; it is ignored" for text in block.complaints("ProblemType key"))
            if not groups:
                yield _Plan(Group(first.place, blas_axes=True, skipped=_NO_SIZES), block, [], [], Sweep(()))
            for group in groups:
                group.name = "a size group"
                with found.attempt(group.place):
                    if plan := _plan(block, Section(group, _GROUP).refuse_strays("group key"), shared, target, found):
                        yield plan


def _plan(block: Section, given: Section, shared: Globals, target: Target, found: Findings) -> _Plan | None:
    """None if the group has sizes and every one of them is bad."""
    place, final = given.parent.place, given["BenchmarkFinalParameters"]
    entries = entries_of(final)
    runs = Section(final, _RUNS, entries).refuse_strays("final parameter")
    listed = [size for entry in entries if entry.name == "ProblemSizes" for size in entry.items()]
    sweep = read_sweep(given)
    if retired := [name for name in RETIRED if given[name].plain()]:
        found.warnings.append(f"{place}: Tensile has retired {', '.join(retired)}; all values are swept in one step")
    sizes: list[blas.Size] = []
    kinds: list[ProblemType] = []
    skipped = None
    try:
        kinds = problem_types(block, runs, shared.settings.beta, target, found.warnings)
    except Unsupported as feature:
        skipped = str(feature)
    check_problems(len(listed) * len(kinds), 0, place)
    try:
        sizes = read_sizes(listed, is_on(block, "Batched"), found) if operation(block) == "GEMM" else []
    except Unsupported as feature:
        kinds, skipped = [], str(feature)
    if not sizes and not skipped:
        if listed:
            return None
        kinds, skipped = [], _NO_SIZES
    if not is_on(block, "GroupedGemm"):  # there a repeated size is one more member
        sizes = list(dict.fromkeys(sizes))
    group = Group(
        place,
        sizes=tuple(dict.fromkeys((size.m, size.n, size.batch, size.k) for size in sizes)),
        blas_axes=True,
        fork_combinations=sweep.combinations,
        skipped=skipped,
        custom_kernels=len(given["CustomKernels"].items()),
    )
    beta = shared.settings.beta if kinds and kinds[0].epilogue.c else 0.0
    settings = replace(shared.settings, beta=beta)
    return _Plan(replace(group, settings=settings), block, kinds, sizes, sweep)


def _expanded(plan: _Plan, shared: Globals, target: Target, found: Findings) -> Group:
    group, block = plan.group, plan.block
    problems = tuple(dict.fromkeys(_problems(plan, shared, found)))
    forks, rejected = map_forks(
        plan.sweep, plan.kinds[0], target, group.settings, is_on(block, "Batched"), k_per_element(block)
    )
    if group.custom_kernels:
        found.notices.append(f"{group.source}: the built-in candidates stand in for its CustomKernels")
    elif not forks:
        reason = rejected[0].reason
        found.warnings.append(f"{group.source}: no fork is feasible ({reason}), so the built-in candidates are used")
    return replace(group, problems=problems, calls=(1,) * len(problems), forks=forks, rejected=rejected)


def _problems(plan: _Plan, shared: Globals, found: Findings) -> Iterator[Problem]:
    sizes = [_unpacked(size, plan.kinds[0], k_per_element(plan.block)) for size in plan.sizes]
    if is_on(plan.block, "GroupedGemm"):
        if any(shared.offsets) or any(max(size.leading + size.strides) > 0 for size in sizes):
            found.notices.append(f"{plan.group.source}: the members of a GroupedGemm are stored with no padding")
        yield from (blas.grouped(kind, sizes) for kind in plan.kinds)
        return
    for problem in (blas.problem(kind, size, shared.offsets) for size in sizes for kind in plan.kinds):
        yield replace(problem, c=problem.out) if shared.settings.c_is_out and problem.type.epilogue.c else problem


def _unpacked(size: blas.Size, kind: ProblemType, k_per_element: int) -> blas.Size:
    """A 4xi8 size in int8 values."""
    if k_per_element == 1:
        return size
    along_k = (False, False, kind.b_along_k, kind.a_along_k)
    leading = tuple(ld * (k_per_element if along else 1) for ld, along in zip(size.leading, along_k, strict=True))
    strides = (*size.strides[:2], *(stride * k_per_element for stride in size.strides[2:]))
    return size._replace(k=size.k * k_per_element, leading=leading, strides=strides)
