"""Crossings between threads and event loops, and the lifetimes of blocks."""
