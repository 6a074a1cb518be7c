"""The failures that all engines share."""

from typing import Literal

from workbench_mcp.errors import ToolFailure


class UnknownName(ToolFailure):
    """A query named something that is not there. The catalog can improve the hint."""

    def __init__(
        self,
        message: str,
        hint: str = "",
        kind: Literal["table", "column"] = "table",
        name: str = "",
    ) -> None:
        super().__init__(message, hint)
        self.kind = kind
        self.name = name


def not_a_read() -> ToolFailure:
    return ToolFailure(
        "Refused: databases are read-only here, and this statement does more than read.",
        hint="Nothing changed. Send a SELECT. If the data should change, show the user the "
        "statement so that they can run it themselves.",
    )


def not_one_statement(count: int) -> ToolFailure:
    if count == 0:
        return ToolFailure("There is no statement in sql.", hint="Send one SELECT.")
    return ToolFailure(
        "Only one statement can run at a time, and only a read-only one.",
        hint="Nothing ran. Send each SELECT in its own call, or combine them with WITH or UNION.",
    )


def too_slow(seconds: float) -> ToolFailure:
    return ToolFailure(
        f"The query timed out: it was stopped at the deadline of {seconds:g} seconds.",
        hint="Filter earlier, check that each join has a condition and each recursion an end. "
        "The user can raise timeout_seconds under [sql].",
    )


def too_large(megabytes: int) -> ToolFailure:
    return ToolFailure(
        f"The query was stopped at the memory limit of {megabytes:,} MB.",
        hint="Select fewer or smaller values, or aggregate. "
        "The user can raise memory_megabytes under [sql].",
    )


def dialect_hint(dialect: str) -> str:
    return f"The dialect is {dialect}. describe_schema shows the tables, columns and types."
