"""Simulated studies with a known ground truth."""
