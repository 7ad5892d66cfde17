"""Slice timing, motion correction and unwarping."""
