"""Spreads batches of different sizes over a Dask cluster. The model is compiled once, and pickled.

Needs `pip install "dask[distributed]"`.
"""

from pathlib import Path

import numpy as np
from dask.distributed import Client, LocalCluster
from numpy.typing import NDArray

import anyshape


def predict(batch: NDArray[np.float32], model: anyshape.Model) -> NDArray[np.float32]:
    return model(batch)


def main() -> None:
    # Workers on other machines may have other processors: pass a baseline such as cpu="x86-64-v3".
    model = anyshape.compile(Path(__file__).with_name("tile.mlir"), threads=1)
    batches = [np.full((rows, 3), rows, np.float32) for rows in (1, 5, 20)]
    with (
        LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        # Sent to each worker once, and not with every batch.
        shared = client.scatter(model, broadcast=True)
        for result in client.gather(client.map(predict, batches, model=shared)):
            print(result.shape, result.sum())


if __name__ == "__main__":
    main()
