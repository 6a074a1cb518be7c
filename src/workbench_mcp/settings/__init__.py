"""Settings: what they are (`sections`), where they come from (`layers`), and their errors."""

from workbench_mcp.settings.model import Settings

__all__ = ["Settings"]
