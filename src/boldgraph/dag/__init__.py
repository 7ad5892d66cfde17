"""Joint estimation of directed acyclic graphs (DAGs), and tests of their differences.

Throughout the package, `d` is the number of regions, `k` indexes groups, and `[k, i, j]` is the edge i -> j
of group k.
"""
