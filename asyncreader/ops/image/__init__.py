"""Decoding, geometry and tensors, and their fusion into one step."""
