"""Streams that are made of other sources, and their positions."""
