"""Susceptibility distortion correction."""
