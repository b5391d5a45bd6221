"""`anyshape.Checkpoint`: the weights of a traced function, which stay in their files."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from anyshape.frontend.safetensors import DTYPES, Stored, checkpoint_files, stored_tensors
from anyshape.runtime.artifact import numpy_dtype
from anyshape.runtime.errors import CompileError
from anyshape.runtime.weights import file_stamp

if TYPE_CHECKING:
    from anyshape.frontend.python.tensor import Tensor


class Checkpoint:
    """The tensors of a safetensors checkpoint, by name. Opening it reads only the headers.

    While a function is being traced, `checkpoint[name]` is a constant that refers to the file.

    Args:
        path: a `.safetensors` file, the index of a sharded checkpoint, or a folder with either.

    Raises:
        CompileError: a file is missing, damaged or of another format.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            self._path = Path(path).absolute()
        except TypeError:
            raise CompileError(f"a Checkpoint takes a path, not {type(path).__name__}") from None
        main, index = checkpoint_files(self._path)
        shards = [main] if index is None else sorted(set(index.values()))
        self.files = tuple(shards if index is None else [main, *shards])
        """The index, if there is one, and the files that hold the tensors."""
        self._stamps = {str(shard): file_stamp(shard) for shard in shards}
        self._tensors: dict[str, Stored] = {}
        for shard in shards:
            for name, stored in stored_tensors(shard).items():
                # If two shards have a tensor, the index says which one counts.
                if index is None or index.get(name, shard) == shard:
                    self._tensors[name] = stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> Tensor:
        """Gives a tensor as a constant of the function that is being traced."""
        # A checkpoint may be opened and looked at without the compiler.
        from anyshape.frontend.python.tensor import file_tensor

        _, shape, data = self._find(name)
        return file_tensor(data, self._stamps[data.path], shape, self.dtype(name), name)

    def shape(self, name: str) -> tuple[int, ...]:
        return self._find(name).shape

    def dtype(self, name: str) -> np.dtype[Any]:
        if (dtype := self._find(name).dtype) not in DTYPES:
            raise CompileError(f"{self._path}: {name} is of type {dtype}, which is not supported")
        return numpy_dtype(DTYPES[dtype][0])

    def spec(self, name: str) -> str:
        """Gives the type of a parameter that takes this tensor, such as "bf16[576, 1536]"."""
        from anyshape.frontend.python.specs import as_dtype

        return f"{as_dtype(self.dtype(name))}{list(self.shape(name))}"

    def _find(self, name: str) -> Stored:
        if not isinstance(name, str) or name not in self._tensors:  # pyright: ignore[reportUnnecessaryIsInstance]
            similar = difflib.get_close_matches(str(name), self._tensors, 1)
            hint = f"; the closest name is {similar[0]}" if similar else ""
            raise CompileError(f"{self._path} has no tensor called {name}{hint}")
        return self._tensors[name]

    def __repr__(self) -> str:
        return f"<anyshape.Checkpoint of {len(self)} tensors in {self._path}>"
