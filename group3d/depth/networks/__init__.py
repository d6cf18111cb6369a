"""Depth from pretrained networks."""
