"""Boxes, masks and points, which move with their pixels."""
