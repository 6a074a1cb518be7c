"""One module for each kind of place that events are kept in."""
