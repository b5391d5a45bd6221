"""What a compile's result depends on, besides the program."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """Every field is part of the cache's key, by its `repr`."""

    target: str = "cpu"
    cpu: str | None = None
    tf32: bool = False
    dims: tuple[tuple[str, int], ...] = ()
    given: tuple[str, ...] = ()
    """The optional inputs that are real ones."""
