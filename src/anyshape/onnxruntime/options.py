"""The options of a session and of a run.

Those that only tune ONNX Runtime are kept and have no effect. Those that would change results, or
that ask for a file or a feature, are refused.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

import anyshape
from anyshape.onnxruntime import errors


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


_CHANGES_RESULTS = "it would change the results"
_SAVE_INSTEAD = "anyshape.compile(path).save(...) writes the compiled model"
_REFUSED_ENTRIES = {
    "optimization.enable_gelu_approximation": _CHANGES_RESULTS,
    "optimization.enable_cast_chain_elimination": _CHANGES_RESULTS,
    "session.enable_quant_qdq_cleanup": _CHANGES_RESULTS,
    "session.set_denormal_as_zero": _CHANGES_RESULTS,
    "session.gqa_value_layout": _CHANGES_RESULTS,
    "session.strict_shape_type_inference": "only the shapes of inputs are read from the file",
    "session.load_model_format": "pass the .onnx file that the model was made from",
    "session.model_external_initializers_file_folder_path": "pass the path of the model",
    "session.collect_node_memory_stats_to_file": "`anyshape explore` shows a model's memory",
    "session.optimized_model_filepath": _SAVE_INSTEAD,
    "session.enable_profiling": "`anyshape bench --profile` times each kernel",
    "ep.context_enable": _SAVE_INSTEAD,
}
_DEFAULT_VALUES = "", "0", "ONNX", "BNSH"
"""The values with which an entry asks for nothing."""


def refuse(what: str, advice: str) -> NoReturn:
    raise errors.NotImplemented(f"{what} is not supported: {advice}")


@dataclass(slots=True, eq=False)
class SessionOptions:
    """Of these, `intra_op_num_threads` and the overrides of dimensions have an effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    entries: dict[str, str] = field(default_factory=dict[str, str], init=False)
    sizes_by_name: dict[str, int] = field(default_factory=dict[str, int], init=False)
    sizes_by_denotation: dict[str, int] = field(default_factory=dict[str, int], init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key in _REFUSED_ENTRIES and value not in _DEFAULT_VALUES:
            refuse(f"the entry {key}={value}", _REFUSED_ENTRIES[key])
        self.entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self.entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self.sizes_by_denotation[denotation.lower()] = size

    def register_custom_ops_library(self, path: str) -> NoReturn:
        refuse(f"the library of custom ops {path}", "it is written for ONNX Runtime's C interface")

    def add_initializer(self, *_: Any) -> NoReturn:
        refuse("giving initializers in the options", "put them in the model")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer

    def check(self) -> None:
        """Refuses the fields that cannot be honoured."""
        for name in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self, name):
                refuse(f"the option {name}", _REFUSED_ENTRIES[f"session.{name}"])


@dataclass(slots=True, eq=False)
class RunOptions:
    """Of these, `terminate` has an effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    entries: dict[str, str] = field(default_factory=dict[str, str], init=False)
    cancellation: anyshape.Cancellation = field(default_factory=anyshape.Cancellation, init=False)

    @property
    def terminate(self) -> bool:
        """While it is true, the runs that use these options fail. Any thread may set it."""
        return self.cancellation.is_set()

    @terminate.setter
    def terminate(self, value: bool) -> None:
        if value:
            self.cancellation.set()
        else:
            self.cancellation.clear()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self.entries, key)

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        refuse("a LoRA adapter", "give its weights as inputs of the run")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key}")
    return entries[key]
