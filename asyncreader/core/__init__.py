"""The engine's decisions. Nothing here awaits, or uses a clock, a file or a thread."""
