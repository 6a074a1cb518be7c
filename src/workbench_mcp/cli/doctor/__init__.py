"""`workbench doctor`: one module a kind of check, and the report."""
