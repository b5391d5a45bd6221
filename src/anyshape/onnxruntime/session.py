"""`InferenceSession`: a compiled model behind ONNX Runtime's methods."""

from __future__ import annotations

import io
import os
import traceback
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

import anyshape
from anyshape.frontend.onnx_raw_data import without_raw_data
from anyshape.onnxruntime import errors
from anyshape.onnxruntime.description import Description, ModelMetadata, NodeArg
from anyshape.onnxruntime.options import RunOptions, SessionOptions, refuse
from anyshape.onnxruntime.providers import Providers, Settings, chosen_providers, target_options
from anyshape.onnxruntime.values import IOBinding, OrtValue

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Seeds the random ops of the sessions that are made from now on."""
    global _seed
    _seed = seed


class InferenceSession:
    """Compiles the model, or takes it from the compile cache. Many threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Settings] | None = None,
        **kwargs: Any,
    ) -> None:
        """ONNX Runtime's other keywords, such as `disabled_optimizers`, only tune it."""
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        self._options = sess_options or SessionOptions()
        self._options.check()
        # Clients read these two, by the names that ONNX Runtime gives them.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._compile(chosen_providers(providers, provider_options))

    def _compile(self, providers: dict[str, dict[str, str]]) -> None:
        source = self._source()
        description = Description(_parsed(source, self._model_path or "the data"), self._options)
        threads = max(self._options.intra_op_num_threads, 0) or None
        target = target_options(providers)
        try:
            model = anyshape.compile(
                source, threads=threads, dims=description.dims, seed=_seed, **target
            )
        except anyshape.CompileError as error:
            raise errors.InvalidGraph(str(error)) from None
        self._model, self._providers, self._description = model, providers, description

    def _source(self) -> Path | bytes:
        if self._model_path is None:
            return self._model_bytes or b""
        path = Path(self._model_path)
        if not path.is_file():
            raise errors.NoSuchFile(f"there is no file {path}")
        if path.suffix.lower() == ".ort":
            refuse(f"the format of {path}", "pass the .onnx file that it was made from")
        # ONNX Runtime reads a file of any name, whereas `compile` goes by the suffix.
        return path if path.suffix.lower() == ".onnx" else _read(path)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Gives the outputs called `output_names`, or all. An input may be an array or a list."""
        feeds = {name: self._array(name, x) for name, x in input_feed.items() if x is not None}
        cancellation = run_options.cancellation if run_options else None
        try:
            return self._model.run(output_names, feeds, cancellation=cancellation)
        except anyshape.InputError as error:
            raise errors.InvalidArgument(str(error)) from None
        except anyshape.CompileError as error:
            raise errors.InvalidGraph(str(error)) from None
        except anyshape.Error as error:
            raise errors.Fail(str(error)) from None

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`.

        The error is "" after a success. After a failure it is the message, with no outputs.
        """
        # The caller may fill the same containers again for its next run.
        names, feeds = list(output_names or []), dict(input_feed)

        def run_and_call_back() -> None:
            try:
                outputs, message = self.run(names, feeds, run_options), ""
            except Exception as error:  # Whoever waits for the callback must hear of any failure.
                outputs, message = [], str(error) or repr(error)
            try:
                callback(outputs, user_data, message)
            except Exception:  # The pool would hide it in a future that nobody reads.
                traceback.print_exc()

        _async_pool(os.getpid()).submit(run_and_call_back)

    def _array(self, name: str, value: Any) -> Any:
        dtype, is_scalar = self._description.tensors.get(name, (None, False))
        if isinstance(value, OrtValue):
            value = value.numpy()
        elif isinstance(value, list | tuple) and dtype is not None:
            try:
                value = np.array(value, dtype)
            except (ValueError, TypeError, OverflowError) as error:
                raise errors.InvalidArgument(f"{name} cannot be read as {dtype}: {error}") from None
        # ONNX Runtime does not check a scalar's rank, and clients give it `np.array([x])`.
        if is_scalar and isinstance(value, np.ndarray) and value.size == 1:
            return cast("NDArray[Any]", value).reshape(())
        return cast(Any, value)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not (names := list(iobinding.destinations)):
            raise errors.InvalidArgument("no output is bound")
        results = self.run(names, iobinding.inputs, run_options)
        iobinding.deliver(dict(zip(names, results, strict=True)))

    def get_inputs(self) -> list[NodeArg]:
        return list(self._description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._description.outputs(self._model)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._description.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return dict(self._providers)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Settings] | None = None
    ) -> None:
        if (chosen := chosen_providers(providers, provider_options)) != self._providers:
            self._compile(chosen)

    def disable_fallback(self) -> None:
        """Does nothing, since a run that fails is never tried on another provider."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Names no file, since a session is never profiled."""
        return ""


@cache
def _async_pool(process_id: int) -> ThreadPoolExecutor:
    """Gives each process a pool of its own, since a forked child lacks its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="run_async")


def _read(path: Path) -> bytes:
    with _opened(path) as file:
        return file.read()


@contextmanager
def _opened(source: Path | bytes) -> Generator[IO[bytes]]:
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            yield file
    except OSError as error:
        raise errors.Fail(f"cannot read {source}: {error.strerror}") from None


def _parsed(source: Path | bytes, name: str) -> onnx.ModelProto:
    """Gives the model without the data of its weights."""
    with suppress(DecodeError, UnicodeDecodeError), _opened(source) as file:
        return onnx.ModelProto.FromString(without_raw_data(file)[0])
    # The compiler's own reader knows why, as for a Git LFS pointer.
    try:
        anyshape.lower(source, stop_at="relax")
    except anyshape.CompileError as error:
        raise errors.InvalidProtobuf(str(error)) from None
    raise errors.InvalidProtobuf(f"{name} is not an ONNX model")
