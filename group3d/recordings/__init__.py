"""Recordings on disk, with a module for each format."""
