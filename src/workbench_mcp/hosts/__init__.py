"""The AI hosts that `workbench install` knows, their config files, and our entry in them."""
