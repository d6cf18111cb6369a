"""Open-vocabulary 3D object mapping from camera images."""

import os

import lazy_loader

# By default torch's threads wait for each other by spinning, which is many times slower when a SLAM has some of the
# cores. This counts only if torch is not imported yet.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

# The names of __init__.pyi, imported on first use, so that `group3d --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
