"""Samples, batches and the other values that pass between the engine and its users."""
