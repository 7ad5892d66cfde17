"""The steps of the joint DAG analysis."""
