"""Decides which checks these settings call for, and runs them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from workbench_mcp.cli.doctor.checks import Check, Finding, known
from workbench_mcp.cli.doctor.data import data_checks
from workbench_mcp.cli.doctor.hosts import host_checks
from workbench_mcp.cli.doctor.model import model_check
from workbench_mcp.cli.doctor.others import other_checks
from workbench_mcp.cli.doctor.running import run_checks
from workbench_mcp.cli.doctor.state import state_check
from workbench_mcp.cli.doctor.values import HIDDEN, given_values, secrets_in
from workbench_mcp.cli.hosts.catalog import Host
from workbench_mcp.cli.options import ServerOptions
from workbench_mcp.errors import SettingsError
from workbench_mcp.settings import Settings

_SHORTEST_SECRET = 6  # Hiding every "1" or "true" of a server's `env` would garble the report.


class Examination:
    def __init__(self, options: ServerOptions, hosts: Iterable[Host]) -> None:
        settings = None
        try:
            settings = options.settings()
        except SettingsError as error:
            fix = "Correct that, and run this again: no other setting was checked."
            self._checks = [known("settings", Finding("fail", str(error), fix))]
        else:
            self._checks = list(_checks(settings))
        self._checks += host_checks(hosts, settings)
        self.values = given_values(settings) if settings else []
        self._secrets = sorted(secrets_in(settings) if settings else (), key=len, reverse=True)

    def findings(self, seconds: float) -> Iterator[tuple[str, Finding]]:
        for subject, found in run_checks(self._checks, seconds):
            yield subject, replace(found, detail=self._without_secrets(found.detail))

    def _without_secrets(self, text: str) -> str:
        """Another program's words may echo what it was sent."""
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN) if len(secret) >= _SHORTEST_SECRET else text
        return text


def _checks(settings: Settings) -> Iterator[Check]:
    file = settings.config_file
    detail = f"Read from {file}." if file.exists() else f"There is no {file}, and none is needed."
    yield known("settings", Finding("ok", detail))
    yield from data_checks(settings)
    yield state_check(settings)
    yield model_check(settings)
    yield from other_checks(settings)
