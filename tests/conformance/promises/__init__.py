"""tests/promises, on the doors and pools that need a framework."""
