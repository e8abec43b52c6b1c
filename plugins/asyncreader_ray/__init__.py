"""A pool whose workers are Ray actors."""
