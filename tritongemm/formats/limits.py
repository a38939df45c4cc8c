"""The stated limits on one input file. Each is checked before the work that it bounds."""

from tritongemm.core import InputError

YAML_BYTES = 16 << 20
TEXT_BYTES = 16 << 30  # logs and CSV files are streamed
LINE_LENGTH = 1 << 20
CALL_CHARACTERS = 1 << 27  # in the distinct calls of a log or CSV
NESTING = 32
YAML_VALUES = 400_000  # an alias counts as all that it stands for
COMBINATIONS = 10**15  # of a group; those that merge are only counted
DISTINCT_COMBINATIONS = 1_000_000  # those that differ in a mapped parameter
PROBLEMS = 100_000
MEMBERS = 10_000_000  # of list problems
SIZE = 2**31 - 1
ERRORS = 100


class LimitError(InputError):
    """A file is past a limit, so none of it is used."""


def check(count: int, limit: int, what: str, place: str) -> None:
    if count > limit:
        raise LimitError(f"{place}: over the limit of {limit:,} {what}")
