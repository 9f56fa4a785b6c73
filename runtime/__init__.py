"""Starting, resuming, deciding and cancelling runs."""
