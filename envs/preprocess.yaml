# The per-scan rules and the cohort.
channels:
  - conda-forge
dependencies:
  - python=3.14
  - numpy=2.5.5
  - scipy=1.18.1
  - openpyxl=3.1.5
  - pip
  - pip: # conda-forge has no build of these versions for Python 3.14
      - isal==1.9.1
      - nibabel==5.5.0
      - nilearn==0.13.1
      - nipype==1.12.0
      - numba==0.68.1
      - pandas==3.1.2
      - pillow==13.1.0
      - pydantic==2.14.4
      - pyyaml==6.0.5
