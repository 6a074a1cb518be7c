"""The `.gitignore` rules that are in force in one folder."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass

from workbench_mcp.files.folder import Folder
from workbench_mcp.files.gitignore import IgnoreFile, parse_ignore_file
from workbench_mcp.files.names import shown

_FILE_BYTES = 2**20


@dataclass(frozen=True)
class IgnoreRules:
    layers: tuple[tuple[str, IgnoreFile], ...] = ()
    """Outermost first, each with the way from its own folder to this one."""

    def ignores(self, name: str, *, is_folder: bool) -> bool:
        if name == ".git":
            return True
        for way, file in reversed(self.layers):
            verdict = file.verdict(way + shown(name), is_folder)
            if verdict is not None:
                return verdict
        return False

    def below(self, name: str) -> "IgnoreRules":
        if not self.layers:
            return self
        return IgnoreRules(tuple((f"{way}{shown(name)}/", file) for way, file in self.layers))

    def with_own(self, folder: Folder, names: Container[str]) -> "IgnoreRules":
        """Adds the folder's own rules. A repository owes nothing to the folders above it."""
        rules = self
        if ".git" in names:
            rules = IgnoreRules()
            with suppress(OSError), folder.child(".git") as git, git.child("info") as info:
                rules = rules._with_file(info, "exclude")
        return rules._with_file(folder, ".gitignore") if ".gitignore" in names else rules

    def _with_file(self, folder: Folder, name: str) -> "IgnoreRules":
        try:
            with folder.open_file(name) as file:
                parsed = parse_ignore_file(file.read(_FILE_BYTES).decode("utf-8-sig", "replace"))
        except OSError:
            return self  # As git does with a link or an unreadable file.
        return IgnoreRules((*self.layers, ("", parsed))) if parsed else self


def inherited_rules(root: str, way: list[str]) -> IgnoreRules:
    """What the folders above pass on to the one that `way` leads to.

    Whoever names an ignored folder wants what is in it, so the rules above it end there.
    """
    rules = IgnoreRules()
    folder = Folder.open(root)
    for name in way:
        with folder:
            present = [own for own in (".git", ".gitignore") if folder.status(own)]
            rules = rules.with_own(folder, present)
            rules = IgnoreRules() if rules.ignores(name, is_folder=True) else rules.below(name)
            folder = folder.child(name)
    folder.close()
    return rules
