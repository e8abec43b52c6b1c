"""Upstream's own code from PyPI: its trainers with our loaders, and its parts in our workers."""
