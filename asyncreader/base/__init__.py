"""Errors, checks of arguments, text files, and what the machine and the launcher say."""
