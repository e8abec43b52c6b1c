"""The read stage: from a source's records to their files' bytes."""
