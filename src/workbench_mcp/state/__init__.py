"""What Workbench stores: one database, its migrations, and the journal."""
