"""An op and a pass that live outside anyshape.

Once the package is installed, `anyshape run nearest.mlir` and `anyshape.compile` find both.
"""

import anyshape
from anyshape_geometry.distances import DistancesOp
from anyshape_geometry.skip_roots import SkipRoots

EXTENSION = anyshape.Extension(ops=[DistancesOp], passes={"relax": [SkipRoots()]})
