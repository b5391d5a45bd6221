"""The operating systems and architectures that anyshape runs on and makes code for."""

from __future__ import annotations

from typing import NamedTuple

SYSTEMS = {"linux": "Linux", "windows": "Windows", "macos": "macOS"}
_ARCHITECTURES = {"x86_64": "x86-64", "aarch64": "AArch64"}
_SYSTEMS_IN_TRIPLES = {
    "linux-gnu": "linux",
    "windows-msvc": "windows",
    "darwin": "macos",
    "macos": "macos",
    "macosx": "macos",
}


class Platform(NamedTuple):
    system: str
    architecture: str

    @staticmethod
    def of(triple: str) -> Platform:
        """Reads an LLVM triple. Its vendor and its system's version do not change the ABI."""
        architecture, _, rest = triple.partition("-")
        system = "-".join(part.rstrip("0123456789.") for part in rest.split("-")[1:])
        architecture = "aarch64" if architecture == "arm64" else architecture
        return Platform(_SYSTEMS_IN_TRIPLES.get(system, system), architecture)

    def __str__(self) -> str:
        system = SYSTEMS.get(self.system, self.system)
        return f"{system} on {_ARCHITECTURES.get(self.architecture, self.architecture)}"


TRIPLES = {
    Platform("linux", "x86_64"): "x86_64-unknown-linux-gnu",
    Platform("linux", "aarch64"): "aarch64-unknown-linux-gnu",
    Platform("windows", "x86_64"): "x86_64-pc-windows-msvc",
    Platform("macos", "aarch64"): "arm64-apple-macosx11.0.0",
}
"""Every platform that is supported."""


def unsupported(what: str) -> str:
    *others, last = map(str, TRIPLES)
    return f"anyshape does not support {what}; it supports {', '.join(others)} and {last}"
