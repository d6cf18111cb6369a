"""Poses for views that have none."""
