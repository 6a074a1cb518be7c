"""Settings: what they are (`sections`), and where they come from (`model`)."""

from workbench_mcp.settings.model import Settings

__all__ = ["Settings"]
