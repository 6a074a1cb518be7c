"""GitHub issues and pull requests, over the REST API."""
