"""Depth from posed images, with no weights."""
