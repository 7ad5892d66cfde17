"""The one level at which every test, and the report, calls a result significant."""

ALPHA = 0.05  # a p-value at or under this
