"""What both HTTP servers stand on: addresses, who is calling, and the gate before every route."""
