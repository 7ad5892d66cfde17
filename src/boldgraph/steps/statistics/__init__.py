"""The step of the statistics analysis."""
