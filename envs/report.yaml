# Figures, pages and exports.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - numpy=2.4.6
  - pandas=3.0.6
  - orjson=3.12.0
  - scipy=1.17.1
  - jinja2=3.1.6
  - matplotlib-base=3.11.2
  - nibabel=5.4.2
  - pillow=12.3.0
  - python-isal=1.8.0
  - pyyaml=6.0.3
