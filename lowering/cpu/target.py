"""The processor that code is made for, and the tile sizes that follow from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import llvmlite.binding as llvm

from anyshape.dialects.dtypes import DType


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    feature_string: str
    """As LLVM spells it: `+avx2,-avx512f`. A virtual machine may lack what its CPU model has."""

    @staticmethod
    @cache
    def host() -> Target:
        features = llvm.get_host_cpu_features().flatten()
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)

    @cached_property
    def features(self) -> frozenset[str]:
        return frozenset(
            item[1:] for item in self.feature_string.split(",") if item.startswith("+")
        )

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    def lanes(self, dtype: DType) -> int:
        """Narrow types are mostly computed beside wider ones, so they get no more lanes."""
        return self.vector_bytes // max(dtype.size, 4)

    def panel_width(self, dtype: DType) -> int:
        """The columns of a matrix product's register tile: two vectors."""
        return 2 * self.lanes(dtype)

    @property
    def tile_rows(self) -> int:
        """Two accumulators a row, with four registers left for operands. Past eight rows, their
        addresses no longer fit the integer registers."""
        return min((self.vector_registers - 4) // 2, 8)
