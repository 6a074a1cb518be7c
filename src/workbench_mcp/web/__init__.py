"""What both HTTP servers stand on: addresses, the gate before every route, and shutdown."""
