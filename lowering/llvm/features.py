"""The processor's features, where the emitters can see them: in the module that they write."""

from collections.abc import Set

from llvmlite import ir

_ASKED_FOR = {"f16c", "sse2", "ssse3", "avx2", "avxvnni", "avx512bw", "avx512vnni", "dotprod"}


def declare_features(module: ir.Module, features: Set[str]) -> None:
    for feature in sorted((features & _ASKED_FOR) - module.namedmetadata.keys()):
        module.add_named_metadata(feature)


def has_feature(module: ir.Module, feature: str) -> bool:
    assert feature in _ASKED_FOR
    return feature in module.namedmetadata
