"""YAML as data. The parser's nodes are read as they stand, so no tag can build an object and each value has a line."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

import yaml
from yaml.constructor import SafeConstructor

from tritongemm.core import InputError
from tritongemm.formats import limits
from tritongemm.formats.values import at, shown, unknown

T = TypeVar("T")

_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in "str int float bool null seq map merge".split())}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Values stay text, so it spends no time telling numbers and dates apart."""

    yaml_implicit_resolvers: ClassVar = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


class Value:
    """One node of a document. A null or missing value is false, and acts as an empty list or mapping."""

    def __init__(self, node: yaml.Node | None, file: str, name: str, place: str = "") -> None:
        self.node, self.file, self.name = node, file, name
        self.place = place or (f"{file}:{node.start_mark.line + 1}" if node else file)

    def __bool__(self) -> bool:
        return self.node is not None and not self.node.tag.endswith(":null")

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")

    def items(self) -> list[Value]:
        """A list's entries, without the empty ones."""
        if not self or not self.node:
            return []
        if not self.is_list:
            raise self.error(f"{self.name} must be a list, not {shown(self.plain())}")
        return list(filter(None, (Value(node, self.file, self.name) for node in self.node.value)))

    def pairs(self) -> list[Value]:
        """A mapping's values, each named for its key and placed at it."""
        if not self or not self.node:
            return []
        if not isinstance(self.node, yaml.MappingNode):
            raise self.error(f"{self.name} must hold 'key: value' entries, not {shown(self.plain())}")
        try:
            SafeConstructor().flatten_mapping(self.node)
        except yaml.YAMLError:
            raise self.error("'<<' merges only mappings") from None
        keys = [Value(key, self.file, "a key") for key, _ in self.node.value]
        return [
            Value(node, self.file, str(key.plain()).strip(), key.place)
            for key, (_, node) in zip(keys, self.node.value, strict=True)
        ]

    def plain(self) -> Any:
        """The value as lists, dicts, strings and None."""
        if not self or not self.node:
            return None
        if self.is_mapping:
            return {value.name: value.plain() for value in self.pairs()}
        if self.is_list:
            return [Value(node, self.file, self.name, self.place).plain() for node in self.node.value]
        return self.node.value

    def read(self, parse: Callable[..., T], *arguments: Any, default: Any = None) -> T:
        """`parse(plain value, name, *arguments)`, or the default where the value is absent."""
        if not self:
            return default
        with at(self.place):
            return parse(self.plain(), self.name, *arguments)


class Section(dict[str, Value]):
    """Entries under their proper names, whatever their letter case. The last of a name wins."""

    def __init__(self, parent: Value, known: Iterable[str], entries: Iterable[Value] | None = None) -> None:
        self.parent = parent
        self.names = {name.lower(): name for name in known}
        self.strays: list[Value] = []
        for value in parent.pairs() if entries is None else entries:
            if name := self.names.get(value.name.lower()):
                value.name, self[name] = name, value
            else:
                self.strays.append(value)

    def __missing__(self, name: str) -> Value:
        return Value(None, self.parent.file, name, self.parent.place)

    def complaints(self, what: str) -> Iterable[str]:
        """A message for each unknown key."""
        strays = self.strays[: limits.ERRORS]
        return (f"{value.place}: {unknown(what, value.name, self.names.values())}" for value in strays)

    def refuse_strays(self, what: str) -> Section:
        for complaint in self.complaints(what):
            raise InputError(complaint)
        return self


def load(text: str, file: str) -> Value:
    try:
        _check_limits(text, file)
        return Value(yaml.compose(text, _Loader), file, "the file")
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        start = f" (line {error.context_mark.line + 1})" if error.context_mark else ""
        context = f"{error.context}{start}, " if error.context else ""
        raise InputError(f"{file}{line}: broken YAML: {context}{error.problem}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{file}: broken YAML: {str(error).splitlines()[0]}") from None


def _check_limits(text: str, file: str) -> None:
    """Measure the document as if its aliases were expanded. Composing recurses, so this pass over events is first."""
    count = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # the values and the levels that each stands for
    opened: list[list[Any]] = [[None, 0, 0]]  # of each open collection: anchor, count at its start, levels within
    for event in iter(_Loader(text).get_event, None):
        levels = 0
        if isinstance(event, yaml.ScalarEvent):
            values = 1 + len(event.value) // 64  # or aliases of one long string would cost nothing
            count += values
            if not (event.anchor or event.tag or count > limits.YAML_VALUES):
                continue
            anchors[event.anchor] = (values, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append([event.anchor, count, 0])
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, within = opened.pop()
            anchors[anchor] = (count - start, levels := within + 1)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InputError(f"{_place(file, event)}: the alias *{event.anchor} has no finished anchor above it")
            values, levels = anchors[event.anchor]
            count += values
        if levels > opened[-1][2]:
            opened[-1][2] = levels
        if (tag := getattr(event, "tag", None)) not in _TAGS:
            raise InputError(f"{_place(file, event)}: the tag {shown(tag)} is refused; a file holds only data")
        if count > limits.YAML_VALUES or len(opened) + levels > limits.NESTING + 1:
            limits.check(count, limits.YAML_VALUES, "values, with aliases expanded", _place(file, event))
            limits.check(len(opened) + levels - 1, limits.NESTING, "levels of nesting", _place(file, event))


def _place(file: str, event: Any) -> str:
    return f"{file}:{event.start_mark.line + 1}"
