"""Paths in, a workload out: which files a folder holds, and which reader each one takes."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from tritongemm.core import InputError, Target
from tritongemm.core.garbage import without_collector
from tritongemm.formats import document, limits, logs, shapes
from tritongemm.formats.findings import Findings, NoGemms
from tritongemm.formats.tensile import config, settings
from tritongemm.formats.workload import Workload

YAML_SUFFIXES = (".yaml", ".yml")
SUFFIXES = (*YAML_SUFFIXES, ".csv", ".tsv", ".log", ".txt")  # of the files that are taken from a folder
_HEAD_BYTES = 1 << 16
_YAML_START = re.compile(r"^(BenchmarkProblems|GlobalParameters|problems):", re.I | re.M)
_LIBRARY_LOGIC = re.compile(r"^LibraryLogic:.*?(?=^\w|\Z)", re.I | re.M | re.S)
_PROFILE_START = re.compile(r"^- *\{[^{}\n]{0,200}function\W", re.M)


def read(
    paths: Iterable[str | Path],
    target: Target,
    overrides: Sequence[str] = (),
    dtype: str | None = None,
    layout: str | None = None,
    words: Sequence[str] = (),
) -> Workload:
    """Read files, folders and --shape's `words`. What is bad becomes one of the errors, and the rest is read.

    `overrides` are the KEY=VALUE words of --global-parameters, and a bad one raises InputError. `dtype` and `layout`
    serve `words`, and the rows of a CSV that give none.
    """
    replaced = settings.parse_overrides(overrides)
    defaults = {key: value for key, value in (("dtype", dtype), ("layout", layout)) if value}
    everything: list[Findings] = []
    seen: set[str] = set()
    for path in map(Path, paths):
        files = _files(path)
        unseen = [file for file in files if os.path.realpath(file) not in seen]
        seen.update(map(os.path.realpath, files))
        results = [_read_file(file, file != path, target, replaced, defaults) for file in unseen]
        if len(unseen) == len(files) and not any(found.groups or found.errors for found in results):
            error = InputError(f"{path}: the folder holds no GEMMs in files that end in {', '.join(SUFFIXES)}")
            results.append(Findings(str(path), errors=[error]))
        everything += results
    everything.append(shapes.read_shapes(words, target, defaults))
    return Workload(
        groups=tuple(group for found in everything for group in found.groups),
        warnings=tuple(dict.fromkeys(text for found in everything for text in found.warnings)),
        notices=tuple(dict.fromkeys(text for found in everything for text in found.notices)),
        passed_over=tuple((found.file, found.passed_over) for found in everything if found.passed_over),
        errors=tuple(error for found in everything for error in found.errors),
    )


def architectures(paths: Iterable[str | Path]) -> list[str]:
    """The distinct ArchitectureName values of the files, in order. Faults are left for `read` to report."""
    names = []
    # A pipe can be read only once, so it is left alone.
    for file in (file for path in paths for file in _files(Path(path)) if os.path.isfile(file)):
        with suppress(InputError), _opened(file) as (stream, head):
            if _is_yaml(file, head) and "architecturename" in (text := _whole(stream, str(file))).lower():
                part = "".join(_LIBRARY_LOGIC.findall(text))  # it is all that need be parsed, unless it has an alias
                part = part if part and "*" not in part else text
                names.append(config.architecture(document.load(part, str(file))))
    return list(dict.fromkeys(filter(None, names)))


def _files(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and (os.path.isfile(file) or not os.path.exists(file))  # a dangling link is reported
    ]


@without_collector()
def _read_file(
    path: Path, in_folder: bool, target: Target, overrides: list[document.Value], defaults: Mapping[str, str]
) -> Findings:
    found = Findings(str(path))
    try:
        with _opened(path) as (stream, head):
            if _is_yaml(path, head):
                root = document.load(_whole(stream, found.file), found.file)
                if root.is_mapping and "problems" in document.Section(root, ["problems"]):
                    shapes.read_shapes_yaml(root, target, found)
                else:
                    config.read_config(root, target, overrides, found)
            elif _is_csv(path, head):
                shapes.read_csv(_lines(stream, found.file), target, defaults, found)
            else:
                logs.read_log(_lines(stream, found.file), target, found)
    except InputError as error:
        if in_folder and isinstance(error, NoGemms):
            return Findings(found.file, warnings=[f"{error}; it is passed over"])
        return Findings(found.file, warnings=found.warnings, errors=[*found.errors, error.with_traceback(None)])
    return found


@contextmanager
def _opened(path: Path) -> Iterator[tuple[TextIO, str]]:
    """The file as text, and its first part."""
    try:
        with open(path, "rb", buffering=_HEAD_BYTES) as raw:
            assert isinstance(raw, io.BufferedReader)
            limits.check(os.fstat(raw.fileno()).st_size, limits.TEXT_BYTES, "bytes", str(path))
            head = raw.peek()
            encoding = json.detect_encoding(head)
            yield io.TextIOWrapper(raw, encoding, errors="replace"), head.decode(encoding, errors="replace")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _is_yaml(path: Path, head: str) -> bool:
    suffix, sections = path.suffix.lower(), {name.lower() for name in _YAML_START.findall(head)}
    if suffix in (".csv", ".tsv", ".log"):
        sections.discard("problems")  # there it is a title
    return bool(sections) or (suffix in YAML_SUFFIXES and not _PROFILE_START.search(head))


def _is_csv(path: Path, head: str) -> bool:
    if logs.CALL.search(head):
        return False
    return path.suffix.lower() in (".csv", ".tsv") or any(map(shapes.csv_layout, head.splitlines()[:10]))


def _whole(stream: TextIO, file: str) -> str:
    text = stream.read(limits.YAML_BYTES + 1)
    limits.check(len(text), limits.YAML_BYTES, "characters in a YAML file", file)
    return text


def _lines(stream: TextIO, file: str) -> Iterator[str]:
    while line := stream.readline(limits.LINE_LENGTH + 1):
        limits.check(len(line), limits.LINE_LENGTH, "characters in a line", file)
        yield line
