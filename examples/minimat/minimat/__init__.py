"""Minimat: a small language of matrices, whose programs run natively at any size."""

from pathlib import Path

import anyshape
from minimat.reader import read
from minimat.reassociate import Reassociate

EXTENSION = anyshape.Extension(passes={"relax": [Reassociate()]})


def compile(path: str | Path) -> anyshape.Model:
    return anyshape.compile(read(Path(path)), extensions=[EXTENSION])
