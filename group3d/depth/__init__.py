"""Depth and poses for views that come without them."""
