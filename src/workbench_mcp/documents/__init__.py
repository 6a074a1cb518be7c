"""Documents as text, for reading and for search."""
