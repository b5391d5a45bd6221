"""Runs nearest.mlir natively. Install this folder with pip first."""

from pathlib import Path

import numpy as np

import anyshape

model = anyshape.compile(Path(__file__).with_name("nearest.mlir"))
print(model(np.float32([[0, 1], [4, 4], [9, 9]]), np.float32([[0, 0], [5, 5]])))
