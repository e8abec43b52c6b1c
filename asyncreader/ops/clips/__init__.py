"""Operators on the frames of a video."""
