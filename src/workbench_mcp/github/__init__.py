"""GitHub issues, over the REST API."""
