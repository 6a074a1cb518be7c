"""Files inside the roots. Every access goes through `sandbox`."""
