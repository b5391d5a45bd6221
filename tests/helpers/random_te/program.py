"""A program as a list of tensors, and its text. Sizes, indices and bodies are `te` text."""

import re
from dataclasses import dataclass, field

import numpy as np

# Those that passes and schedules give to their own axes and sizes.
_AWKWARD_NAMES = """a0 a1 a2 a1_run r0 r1 g0 g1 p0 i0 i1 s0 s1 d0 k u v part group panel lane half
    piece key depth query block skipped each side tile_row"""
_TYPE = re.compile(r"\b[fi]\d+\[.*?\]")
_SIZE_OR_AXIS = re.compile(r"\b(?:size|axis)\d+\b")


@dataclass(eq=False)
class Tensor:
    name: str
    shape: list[str]
    dtype: str

    @property
    def type(self):
        return f"{self.dtype}[{', '.join(self.shape)}]"


@dataclass(eq=False)
class Input(Tensor):
    indexes: str | None = None
    """The size of the axis in which its elements are positions, if they are."""
    wraps: bool = False
    constant: np.ndarray | None = None


@dataclass(eq=False)
class Stage(Tensor):
    axes: list[str]
    body: str

    def reads(self, tensor):
        return f"%{tensor.name}[" in self.body


@dataclass(eq=False)
class Reshape(Tensor):
    source: Tensor

    def reads(self, tensor):
        return tensor is self.source


@dataclass
class Program:
    symbols: list[str]
    is_reckless: bool
    """Whether it may read out of range at any size, and so may be refused when it is compiled."""
    inputs: list[Input] = field(default_factory=list)
    steps: list[Stage | Reshape] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)

    @property
    def parameters(self):
        return [tensor for tensor in self.inputs if tensor.constant is None]

    def text(self, random):
        """`random` decides which stages share a function, and each function's names."""
        functions, lines = [], [_constant(x) for x in self.inputs if x.constant is not None]
        for number, group in enumerate(self._groups(random)):
            if isinstance(view := group[0], Reshape):
                lines.append(
                    f"%{view.name} = relax.reshape %{view.source.name} to [{', '.join(view.shape)}]"
                    f" : ({view.source.type}) -> {view.type}"
                )
            else:
                function, call = self._function_and_call(f"f{number}", group, random)
                functions.append(function)
                lines.append(call)
        head = f"relax.func @main({_declared(self.parameters)}) -> ({_types(self.results)})"
        main = _block(head, *lines, f"relax.return {_names(self.results)} : {_types(self.results)}")
        return "\n".join(_renamed(function, random) for function in (*functions, main))

    def _groups(self, random):
        groups, cohesion = [], random.choice([0, 0.5, 1])
        for step in self.steps:
            can_join = groups and isinstance(step, Stage) and isinstance(groups[-1][0], Stage)
            if can_join and random.random() < cohesion:
                groups[-1].append(step)
            else:
                groups.append([step])
        return groups

    def _function_and_call(self, name, stages, random):
        others = [step for step in self.steps if step not in stages]
        given = [x for x in (*self.inputs, *others) if any(stage.reads(x) for stage in stages)]
        returned = [x for x in stages if x in self.results or any(y.reads(x) for y in others)]
        whole = {size for tensor in (*given, *returned) for size in tensor.shape}
        passed = [symbol for symbol in self.symbols if symbol not in whole]
        sizes = f" sizes [{', '.join(passed)}]" if passed else ""
        function = _block(
            f"te.func @{name}({_declared(given)}) -> ({_types(returned)}){sizes}",
            *(
                f"%{x.name} = te.compute ({', '.join(x.axes)}) -> {x.body} : {x.type}"
                for x in stages
            ),
            f"te.return {_names(returned)} : {_types(returned)}",
        )
        if (fixed := sorted(filter(str.isdigit, whole))) and random.random() < 0.4:
            function = _generalised(function, random.choice(fixed))
        call = f"{_names(returned)} = relax.call_dps @{name}({_names(given)}){sizes}"
        return function, f"{call} : ({_types(given)}) -> ({_types(returned)})"


def _generalised(function, size):
    """With a symbol for that size in its types, so that its reads are checked by its caller."""
    return _TYPE.sub(lambda type: re.sub(rf"\b{size}\b", "size9", type[0]), function)


def _renamed(function, random):
    """Each function draws its own names, so one's axis may be called what another's size is."""
    plain = dict.fromkeys(_SIZE_OR_AXIS.findall(function))
    random.shuffle(awkward := _AWKWARD_NAMES.split())
    names = dict(zip(plain, awkward, strict=False))
    return _SIZE_OR_AXIS.sub(lambda match: names.get(match[0], match[0]), function)


def _constant(tensor):
    data = tensor.constant.tobytes().hex()
    return f'%{tensor.name} = relax.constant bytes<"0x{data}"> : {tensor.type}'


def _block(head, *lines):
    return "\n  ".join([f"{head} {{", *lines]) + "\n}"


def _names(tensors):
    return ", ".join(f"%{tensor.name}" for tensor in tensors)


def _types(tensors):
    return ", ".join(tensor.type for tensor in tensors)


def _declared(tensors):
    return ", ".join(f"%{tensor.name}: {tensor.type}" for tensor in tensors)
