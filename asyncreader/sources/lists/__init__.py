"""Sources with a length and an index: lists, folders and annotation files."""
