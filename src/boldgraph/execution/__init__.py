"""Staleness, batching, locking and the task runner."""
