"""`unique-names`: applies the name table, and does nothing else."""

from xdsl.dialects.builtin import ModuleOp

from anyshape.dialects.names import NameTable
from anyshape.transforms.base import Pass


class UniqueNames(Pass):
    """Gives every value and private function, of any dialect, a stem and a counter."""

    name = "unique-names"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        """Opening the table has done the work."""
