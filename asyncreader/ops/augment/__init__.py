"""Operators that change colours, blank parts or mix samples."""
