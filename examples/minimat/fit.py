"""Fits a line through four points with least_squares.mm. Install this folder with pip first."""

from pathlib import Path

import minimat
import numpy as np

fit = minimat.compile(Path(__file__).with_name("least_squares.mm"))
points = np.float32([[0, 1], [1, 1], [2, 1], [3, 1]])
(slope, intercept), error = fit(points, np.float32([1, 3, 5, 7]), rate=0.05)
print(f"y = {slope:.2f} x + {intercept:.2f}, off by {error:.2f}")
