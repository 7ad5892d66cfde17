"""Solvers that optimise a score over acyclic graphs."""
