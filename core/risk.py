"""What a tool can do to the world."""

from enum import StrEnum


class Risk(StrEnum):
    READ_ONLY = "read_only"
    WRITE_REVERSIBLE = "write_reversible"
    WRITE_IRREVERSIBLE = "write_irreversible"
