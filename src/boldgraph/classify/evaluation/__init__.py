"""Cross-validation, metrics and permutation tests."""
