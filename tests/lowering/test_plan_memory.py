"""Memory plans of random programs: no two live tensors overlap, and the results are NumPy's."""

import random

import numpy as np
import pytest
from tests.helpers.memory_use import allocated, growth, needs_mallinfo
from tests.helpers.support import PIPELINE, compile_text, parse, without_passes
from xdsl.context import Context

from anyshape.analysis.in_place import overwritable_inputs
from anyshape.dialects import kernel, memory, te
from anyshape.dialects.dim import Dim, Symbol
from anyshape.dialects.function import functions
from anyshape.lowering.lower_allocs import LowerAllocs
from anyshape.lowering.lower_shapes import LowerShapes
from anyshape.transforms.plan_memory import PlanMemory

KERNELS = """
te.func @flip0(%x: f32[a]) -> f32[a] {
  %y = te.compute (i) -> %x[a - 1 - i] : f32[a]
  te.return %y : f32[a]
}
te.func @mix0(%x: f32[a], %z: f32[a]) -> f32[a] {
  %y = te.compute (i) -> %x[i] * 0.5 - %z[i] * 0.25 : f32[a]
  te.return %y : f32[a]
}
te.func @mirror0(%x: f32[a], %z: f32[a]) -> f32[a] {
  %y = te.compute (i) -> %x[i] * 0.5 + %z[a - 1 - i] * 0.25 : f32[a]
  te.return %y : f32[a]
}
te.func @shift0(%x: f32[a], %z: f32[b]) -> f32[a] {
  %y = te.compute (i) -> %x[i] + sum(k in b, %z[k]) * 0.001 : f32[a]
  te.return %y : f32[a]
}
te.func @twice0(%x: f32[a]) -> f32[a * 2] {
  %y = te.compute (i) -> %x[i floordiv 2] : f32[a * 2]
  te.return %y : f32[a * 2]
}
"""
MEANINGS = {
    "flip0": lambda x: x[::-1],
    "mix0": lambda x, z: x * 0.5 - z * 0.25,
    "mirror0": lambda x, z: x * 0.5 + z[::-1] * 0.25,
    "shift0": lambda x, z: x + z.sum() * np.float32(0.001),
    "twice0": lambda x: x.repeat(2),
    "view": lambda x: x,
}
IN_PLACE = {"mix0": {0, 1}, "mirror0": {0}}
SIZES = [(0, 0), (1, 17), (16, 0), (33, 5), (3, 1000)]


class RandomProgram:
    def __init__(self, seed, length):
        choose = random.Random(seed)
        self.sizes = {"x": Dim.of("n"), "z": Dim.of("m")}
        self.steps, self.lines = {}, []
        for number in range(length):
            name, kind = f"t{number}", choose.choice([*MEANINGS, "mix0", "match"])
            first = choose.choice(list(self.sizes)[-choose.choice([1, 1, 3, 10]) :])
            alike = [v for v, size in self.sizes.items() if size == self.sizes[first]]
            second = choose.choice(list(self.sizes) if kind == "shift0" else alike[-4:])
            self._add(name, kind, first, second, choose)
        self.outputs = list(dict.fromkeys([name, *choose.sample(list(self.steps), 2)]))

    def _add(self, name, kind, first, second, choose):
        size = self.sizes[first]
        if kind == "twice0" and max(size.terms.values()) > 4:
            kind = "flip0"
        if kind == "match" and choose.random() < 0.2:
            line = f"relax.match_shape %{first} : f32[{size}] -> f32[{size}]"
            kind, args = "view", [first]
        elif kind in ("view", "match"):
            line = f"relax.reshape %{first} to [{size}] : (f32[{size}]) -> f32[{size}]"
            kind, args = "view", [first]
        else:
            args = [first] if kind in ("flip0", "twice0") else [first, second]
            size *= 2 if kind == "twice0" else 1
            values = ", ".join(f"%{value}" for value in args)
            line = f"relax.call_dps @{kind}({values}) : ({self._types(args)}) -> f32[{size}]"
        if "match" not in line and choose.random() < 0.15:
            line = f"""relax.dataflow -> f32[{size}] {{
                %inner = {line}
                relax.output %inner : f32[{size}]
            }}"""
        self.sizes[name], self.steps[name] = size, (kind, args)
        self.lines.append(f"%{name} = {line}")

    def _types(self, values):
        return ", ".join(f"f32[{self.sizes[value]}]" for value in values)

    @property
    def text(self):
        body, types = "\n".join(self.lines), self._types(self.outputs)
        return f"""{KERNELS} relax.func @main(%x: f32[n], %z: f32[m]) -> ({types}) {{
            {body}
            relax.return {", ".join(f"%{value}" for value in self.outputs)} : {types}
        }}"""

    def evaluate(self, **values):
        for name, (kind, args) in self.steps.items():
            values[name] = MEANINGS[kind](*(values[arg] for arg in args))
        return [values[name] for name in self.outputs]


def planned(text):
    module = parse(text)
    for item in (PlanMemory, LowerShapes, LowerAllocs):
        item().apply(Context(), module)
    return module


def replay(module, n, m):
    """Follows who last wrote each byte of the arena. Returns how many calls were in place."""
    values = {Symbol("n"): Dim.of(n), Symbol("m"): Dim.of(m)}
    places, arena, in_place = {}, None, 0

    def sizes(shape):
        return [dim.substitute(values).constant for dim in shape.type.dims]

    for op in module.walk():
        if isinstance(op, memory.AllocStorageOp) and op.arena:
            arena = np.full(sizes(op.size)[0], -1)
        elif isinstance(op, memory.AllocTensorOp) and op.place:
            start, length = sizes(op.place)[0], 4 * sizes(op.shape)[0]
            assert start % 64 == 0
            assert start + length <= len(arena)
            places[op.tensor] = slice(start, start + length), len(places)
        elif isinstance(op, memory.ViewOp) and op.source in places:
            places[op.tensor] = places[op.source]
        elif isinstance(op, kernel.CallOp):
            reads = {i: places[value] for i, value in enumerate(op.tensors[:-1]) if value in places}
            assert all((arena[span] == writer).all() for span, writer in reads.values())
            if op.tensors[-1] in places:
                written, number = places[op.tensors[-1]]
                arena[written] = number
                for position, (span, writer) in reads.items():
                    if (arena[span] != writer).any():
                        assert span == written
                        assert position in IN_PLACE.get(op.callee.string_value(), ())
                        in_place += 1
        else:
            assert places.keys().isdisjoint(op.operands) or "shape_of" in str(op)
    return in_place


def test_no_two_live_tensors_overlap():
    modules = [planned(RandomProgram(seed, 30).text) for seed in range(10)]
    assert sum(replay(module, *sizes) for module in modules for sizes in SIZES) > 10


def test_more_live_tensors_than_the_arena_has_slots():
    call = "relax.call_dps @{} : ({}) -> f32[n]".format
    lines = [f"%a{i} = {call('flip0(%x)', 'f32[n]')}" for i in range(80)]
    lines += [
        f"%s{i + 1} = {call(f'mix0(%s{i}, %a{i})', 'f32[n], f32[n]')}".replace("%s0,", "%x,")
        for i in range(80)
    ]
    head = f"{KERNELS} relax.func @main(%x: f32[n]) -> f32[n] {{"
    assert replay(planned("\n".join([head, *lines, "relax.return %s80 : f32[n] }"])), 7, 0)


@pytest.mark.parametrize(("seed", "plans"), [(0, True), (1, True), (2, True), (2, False)])
def test_random_programs_agree_with_numpy(seed, plans):
    # With no fusion, every tensor is left to plan.
    skipped = [item.name for item in PIPELINE[: PIPELINE.index(PlanMemory) + (not plans)]]
    program, rng = RandomProgram(seed, 40), np.random.default_rng(seed)
    with without_passes(skipped):
        model = compile_text(program.text, threads=1)
    for sizes in (*SIZES, *reversed(SIZES)):
        x, z = (rng.standard_normal(size, np.float32) for size in sizes)
        for got, want in zip(model(x, z), program.evaluate(x=x, z=z), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("stages", "positions"),
    [
        ("%y = te.compute (i, j) -> %x[i, j] + %z[i, j]", {0, 1}),
        ("%y = te.compute (i, j) -> %x[i, j] + %z[j, i]", {0}),
        ("%y = te.compute (i, j) -> %x[i, j] * %x[i, 0] + %z[i, j]", {1}),
        ("%y = te.compute (i, j) -> %x[i, j] - max(k in n, %z[i, k])", set()),
        (
            """%t = te.compute (i, j) -> exp(%x[i, j]) : f32[n, n]
            %y = te.compute (i, j) -> %t[j, i] + %z[i, j]""",
            {1},
        ),
    ],
)
def test_only_what_is_read_at_the_outputs_element_is_overwritten(stages, positions):
    module = parse(
        f"""te.func @f0(%x: f32[n, n], %z: f32[n, n]) -> f32[n, n] {{
          {stages} : f32[n, n]
          te.return %y : f32[n, n]
        }}"""
    )
    assert overwritable_inputs(functions(module, te.FuncOp)["f0"]) == positions


@needs_mallinfo
def test_the_arena_is_kept_between_calls_and_goes_with_the_model():
    products = "\n".join(
        f"%x{i + 1} = relax.matmul %x{i}, %w : (f32[n, 16], f32[16, 16]) -> f32[n, 16]"
        for i in range(6)
    )
    model = compile_text(
        f"""relax.func @main(%x0: f32[n, 16], %w: f32[16, 16], %v: f32[1, n]) -> f32[1, 16] {{
          {products}
          %y = relax.matmul %v, %x6 : (f32[1, n], f32[n, 16]) -> f32[1, 16]
          relax.return %y : f32[1, 16]
        }}""",
        threads=1,
    )
    x = np.ones((1 << 16, 16), np.float32)
    inputs, before = (x, np.eye(16, dtype=np.float32), x[None, :, 0].copy()), allocated()
    assert model(*inputs).tolist() == [[len(x)] * 16]
    assert 2 * x.nbytes <= allocated() - before < 3 * x.nbytes
    assert growth(lambda model=model: model(*inputs), times=3) < x.nbytes / 8
    del model
    assert growth(lambda: None) < x.nbytes / 8
    assert allocated() - before < x.nbytes / 2
