"""Cameras, rigid transforms, voxels and boxes."""
