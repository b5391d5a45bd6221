"""The processor and the system that code is made for, and the tile sizes that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import cast

import llvmlite.binding as llvm
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Operation

from anyshape.dialects.dtypes import DType
from anyshape.runtime.artifact import Processor
from anyshape.runtime.errors import CompileError
from anyshape.runtime.jit import this_processor
from anyshape.runtime.platforms import SYSTEMS, TRIPLES, Platform, unsupported
from anyshape.runtime.posix import ARM_CAPABILITIES

CACHE_LINE = 64
"""In bytes."""
CPU = "anyshape.cpu"
"""The module attribute that names a baseline. Without it, code is made for this machine."""
SYSTEM = "anyshape.system"
"""The module attribute that names an operating system. Without it, this machine's is meant."""

_V1 = "+cmov,+cx8,+fxsr,+mmx,+sse,+sse2"
_V2 = f"{_V1},+crc32,+cx16,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,+ssse3"
_V3 = f"{_V2},+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
_V4 = f"{_V3},+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"
_BASELINES = {
    "x86-64": ("x86_64", "x86-64", _V1),
    "x86-64-v2": ("x86_64", "x86-64-v2", _V2),
    "x86-64-v3": ("x86_64", "x86-64-v3", _V3),
    "x86-64-v3+vnni": ("x86_64", "x86-64-v3", f"{_V3},+avxvnni"),
    "x86-64-v4": ("x86_64", "x86-64-v4", _V4),
    "x86-64-v4+vnni": ("x86_64", "x86-64-v4", f"{_V4},+avx512vnni"),
    "armv8-a": ("aarch64", "generic", "+neon"),
    "armv8.2-a+dotprod": ("aarch64", "generic", "+dotprod,+lse,+neon"),
}
"""The architecture, LLVM's name and the features of each."""
_OLDEST = {"windows": "x86-64-v2", "macos": "armv8.2-a+dotprod"}
"""What every machine has that runs these systems, each of which has one architecture."""


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    feature_string: str
    """As LLVM spells it: `+avx2,-avx512f`. A virtual machine may lack what its CPU model has."""

    @staticmethod
    @cache
    def host() -> Target:
        here = this_processor()
        if Platform.of(here.triple).architecture == "x86_64":
            return Target(here.triple, here.cpu, llvm.get_host_cpu_features().flatten())
        # An Arm core's name would bring in features that no load could check for.
        used = sorted(ARM_CAPABILITIES.keys() & here.features)
        return Target(here.triple, "generic", ",".join(f"+{name}" for name in used))

    @staticmethod
    def named(cpu: str | None, system: str | None = None) -> Target:
        """Gives a baseline on a system. What is left out is this machine's, where that fits."""
        if cpu is not None and cpu not in _BASELINES:
            raise CompileError(f"there is no cpu {cpu!r}; there are {', '.join(_BASELINES)}")
        if system is not None and system not in SYSTEMS:
            raise CompileError(f"there is no system {system!r}; there are {', '.join(SYSTEMS)}")
        host = Target.host()
        if cpu is None:
            platform = host.platform._replace(system=system or host.platform.system)
            if platform in TRIPLES:
                return replace(host, triple=TRIPLES[platform])
            cpu = _OLDEST[platform.system]
        architecture, llvm_name, features = _BASELINES[cpu]
        platform = Platform(system or host.platform.system, architecture)
        if system is None and platform not in TRIPLES:
            platform = Platform("linux", architecture)
        if platform not in TRIPLES:
            raise CompileError(unsupported(str(platform)))
        return Target(TRIPLES[platform], llvm_name, features)

    @staticmethod
    def of(op: Operation) -> Target:
        """What a module is being compiled for. Passes ask this, and never the machine."""
        attributes = cast(Operation, op.get_toplevel_object()).attributes
        if CPU not in attributes and SYSTEM not in attributes:
            return Target.host()
        return Target.named(_text(attributes.get(CPU)), _text(attributes.get(SYSTEM)))

    @property
    def platform(self) -> Platform:
        return Platform.of(self.triple)

    @property
    def processor(self) -> Processor:
        """What its code needs of a machine. A baseline goes by the name that users know."""
        names = {row[1:]: name for name, row in _BASELINES.items()}
        name = names.get((self.cpu, self.feature_string), self.cpu)
        return Processor(self.triple, name, tuple(sorted(self.features)))

    @property
    def baseline(self) -> Target:
        """The oldest processor of the same architecture."""
        return Target(self.triple, "x86-64" if self.is_x86 else "generic", "")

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

    @property
    def byte_dot(self) -> DType | None:
        """The type of the bytes that one instruction multiplies by i8 and sums in fours, if any."""
        if "dotprod" in self.features:
            return DType.i8
        vnni = "avx512vnni" if self.vector_bytes == 64 else "avxvnni"
        return DType.ui8 if vnni in self.features else None

    @property
    def has_byte_pairs(self) -> bool:
        """Whether one instruction multiplies a whole vector of ui8 by i8, and sums them in twos."""
        return {16: "ssse3", 32: "avx2", 64: "avx512bw"}[self.vector_bytes] in self.features

    @property
    def fast_byte_bits(self) -> int:
        """How many bits of a weight's byte multiply at full speed. Older x86 sums pairs of products
        in 16 bits, which 8 bits times 8 could overflow."""
        return 7 if self.is_x86 and self.byte_dot is None else 8

    def widens_quickly(self, half: DType) -> bool:
        """Whether converting `half` to f32 is cheap. Without F16C, x86 takes a dozen steps."""
        return half is DType.bf16 or not self.is_x86 or "f16c" in self.features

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


def _text(attribute: Attribute | None) -> str | None:
    if attribute is None:
        return None
    return attribute.data if isinstance(attribute, StringAttr) else str(attribute)
