"""The JSON files of a model's folder."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from anyshape import CompileError


@dataclass(frozen=True)
class Settings:
    """A JSON object whose values are checked as they are read. `null` counts as absent."""

    path: Path
    values: dict[str, Any]

    @staticmethod
    def read(path: Path) -> Settings:
        """Reads a file. One that does not exist has no settings."""
        if not path.exists():
            return Settings(path, {})
        try:
            values = json.loads(read_text(path))
            # An escape may spell half of a surrogate pair, which is not text.
            json.dumps(values, ensure_ascii=False).encode()
        except UnicodeEncodeError as error:
            half = error.object[error.start]
            raise CompileError(f"{path} has {half!r}, which is not a character") from None
        except (ValueError, RecursionError) as error:
            raise CompileError(f"{path} is not JSON: {error}") from None
        if not isinstance(values, dict):
            raise CompileError(f"{path} does not hold a JSON object")
        return Settings(path, cast(dict[str, Any], values))

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def section(self, key: str) -> Settings:
        return Settings(self.path, self._get(key, {}, (dict,), "an object"))

    def text(self, key: str, default: str | None = None) -> str:
        return self._get(key, default, (str,), "a string")

    def flag(self, key: str, default: bool = False) -> bool:
        return self._get(key, default, (bool,), "true or false")

    def items(self, key: str) -> list[Any]:
        return self._get(key, [], (list,), "a list")

    def integer(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self._get(key, default, (int,), "an integer")
        if not least <= value < 2**62:
            raise self.error(f"{key} must be an integer of {least} or more, not {value}")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        """Gives a number that is finite and not negative."""
        value = self._get(key, default, (int, float), "a number")
        if not 0 <= value < 2**1000:
            raise self.error(f"{key} must be a number of 0 or more, not {value}")
        return float(value)

    def tokens(self, key: str) -> list[int]:
        """Gives a token, or a list of them, as a list."""
        value = self._get(key, [], (int, list), "a token or a list of them")
        tokens = [value] if isinstance(value, int) else value
        if any(type(token) is not int for token in tokens):
            raise self.error(f"{key} must be a token or a list of them, not {value!r}")
        return tokens

    def error(self, message: str) -> CompileError:
        return CompileError(f"{self.path}: {message}")

    def _get(self, key: str, default: Any, types: tuple[type, ...], expected: str) -> Any:
        if key not in self:
            if default is None:
                raise self.error(f"{key} is missing")
            return default
        if type(value := self.values[key]) not in types:
            raise self.error(f"{key} must be {expected}, not {value!r}")
        return value


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError as error:
        raise CompileError(f"{path} is not UTF-8 text: {error}") from None
