"""How one column of text is to be read."""

from collections.abc import Set
from dataclasses import dataclass, field

from workbench_mcp.sql.engine import literal

CELL = "\0"
"""Stands for the cell in a piece of SQL."""
NO_TYPE = '"NULL"'
"""Of an empty column. As text it could not be summed, and would make text of a UNION's numbers."""


@dataclass
class Verdict:
    type: str
    forms: dict[str, str] | None = None
    """SQL that reads a cell, by the pattern that the cell matches. None keeps any text as it is.

    The patterns, which both RE2 and Python read, admit only values that would leave the verdict
    as it is. So a column in which all match needs no more judging.
    """
    notes: list[str] = field(default_factory=list)
    marks: Set[str] = frozenset()
    """Values that mean "missing"."""
    is_plain_integer: bool = False

    def value(self, cell: str) -> str:
        """SQL for the value, which is NULL if the cell does not fit."""
        if self.forms is None:
            return cell
        cases = " ".join(
            f"WHEN regexp_full_match({cell}, {literal(pattern)}) THEN {sql.replace(CELL, cell)}"
            for pattern, sql in self.forms.items()
        )
        if self.is_plain_integer:  # Spelling it back is a quicker proof than the pattern.
            cast = f"TRY_CAST({cell} AS {self.type})"
            cases = f"WHEN {cast}::VARCHAR = {cell} THEN {cast} {cases}"
        return f"CASE {cases} END" if cases else f"NULL::{self.type}"

    def is_filled(self, cell: str) -> str:
        marks = ", ".join(map(literal, sorted(self.marks)))
        return f"{cell} NOT IN ({marks})" if marks else f"{cell} IS NOT NULL"


def text(note: str | None = None) -> Verdict:
    return Verdict("VARCHAR", notes=[note] if note else [])
