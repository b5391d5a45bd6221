"""An op and a pass that live outside anyshape.

model = anyshape.compile("nearest.mlir", extensions=[anyshape_geometry.EXTENSION])
"""

from xdsl.ir import Dialect
from xdsl.universe import Universe

import anyshape
from anyshape_geometry.distances import DistancesOp
from anyshape_geometry.skip_roots import SkipRoots

EXTENSION = anyshape.Extension(ops=[DistancesOp], passes={"relax": [SkipRoots()]})

UNIVERSE = Universe(
    all_dialects={"geometry": lambda: Dialect("geometry", [DistancesOp])},
    all_passes={SkipRoots.name: lambda: SkipRoots},
)
