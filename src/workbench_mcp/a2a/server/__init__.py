"""Workbench as an A2A agent."""
