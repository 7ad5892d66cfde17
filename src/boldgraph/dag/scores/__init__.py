"""Objectives that decompose over nodes."""
