"""A file that exists while a change is under way.

It lets a starting server see that there is nothing to repair, without loading the database.
"""

from pathlib import Path


def unsettled_marker(state_folder: Path) -> Path:
    return state_folder / "unsettled"
