# The joint DAG and its tests.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - numpy=2.4.6
  - pandas=3.0.6
  - orjson=3.12.0
  - scipy=1.17.1
  - nibabel=5.4.2
  - numba=0.68.0
  - openpyxl=3.1.5
  - python-isal=1.8.0
