# Training and prediction. conda-forge's torch is older than constraints.txt's, and needs no CUDA download.
# For a GPU, replace pytorch-cpu with pytorch-gpu.
channels:
  - conda-forge
dependencies:
  - python=3.14
  - numpy=2.5.5
  - scipy=1.18.1
  - pytorch-cpu=2.10.0
  - pip
  - pip: # conda-forge has no build of these versions for Python 3.14
      - numba==0.68.1
      - pandas==3.1.2
      - pydantic==2.14.4
      - scikit-learn==1.10.0
      - torch-geometric==2.8.1
