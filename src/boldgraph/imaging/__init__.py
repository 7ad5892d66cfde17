"""Voxel grids, runs as streams of volumes, interpolation and smoothing."""
