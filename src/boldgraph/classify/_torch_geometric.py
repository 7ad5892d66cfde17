"""Import torch-geometric without the FutureWarning that its import raises.

It calls `torch.jit.script` on two pooling classes, which boldgraph does not use and users cannot change.
"""

import warnings

import torch  # noqa: F401  (first, because `catch_warnings` discards the filters that an import installs)

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", r"`torch\.jit\.script`", FutureWarning)
    from torch_geometric import nn as geometric_nn
    from torch_geometric import utils as geometric_utils

__all__ = ["geometric_nn", "geometric_utils"]
