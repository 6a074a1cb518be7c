"""Helper processes for work that may have to be killed, or that needs a second core."""
