"""Connectivity classifiers, their evaluation, and region selection."""
