"""One module a domain. Each has `build(workspace)`, which declares what it offers."""
