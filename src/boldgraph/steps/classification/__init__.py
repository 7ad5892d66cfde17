"""The steps of the classification analysis."""
