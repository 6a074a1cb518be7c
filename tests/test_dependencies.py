"""What the package imports and what it declares are the same libraries."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = Path(__file__).parents[1]
LOADED_BY_OTHERS = {"tzdata", "cryptography"}  # By zoneinfo, and by PyJWT.
PINNED_BY_THEIR_PARENT = {"mcp_types", "pydantic_core"}


def imported():
    for file in (PROJECT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (each.name.partition(".")[0] for each in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def names(requirements):
    return {canonicalize_name(Requirement(each).name) for each in requirements}


def test_each_imported_library_is_declared_and_each_required_one_imported():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    required = names(project["dependencies"])
    declared = required.union(*map(names, project["optional-dependencies"].values()))
    modules = {*imported()} - {*sys.stdlib_module_names, *PINNED_BY_THEIR_PARENT, "workbench_mcp"}
    installed = packages_distributions()
    sources = {module: names(installed[module]) for module in modules if module in installed}

    assert [module for module, found in sources.items() if not found & declared] == []
    assert required.difference(*sources.values()) == LOADED_BY_OTHERS


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5, as in Debian 12, that matches wrongly. `(?>(?:...)*)` means the same."""
    sources = PROJECT.glob("src/**/*.py")
    possessive = re.compile(r"(?<![\\\[])\)[*+?]\+")
    assert [file.name for file in sources if possessive.search(file.read_text("utf-8"))] == []
