"""Streams over many files, and the formats of those files."""
