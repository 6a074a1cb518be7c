"""Where Workbench stores things: one database, its locks and its migrations."""
