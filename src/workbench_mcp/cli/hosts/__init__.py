"""`workbench install`: the AI hosts, their config files, and our entry in them."""
