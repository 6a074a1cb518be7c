"""All that is done with a plan: preview, approval, the journal, undo and forgetting."""
