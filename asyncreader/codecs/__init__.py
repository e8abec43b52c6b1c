"""File formats. Nothing here knows of samples or operators."""
