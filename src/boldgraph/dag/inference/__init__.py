"""Stability selection and tests of group differences."""
