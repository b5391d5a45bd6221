"""The name table: any hints give unique names, and text keeps them."""

import random
import re

import pytest
from xdsl.context import Context
from xdsl.dialects import func, test
from xdsl.dialects.builtin import Builtin, ModuleOp, i1
from xdsl.ir import Block, Region
from xdsl.parser import Parser

from anyshape.dialects.names import (
    Derived,
    NameTable,
    derivation_of,
    derived_name,
    original_name,
)

PIECES = (
    "x",
    "x",
    "y",
    "0",
    "1",
    "01",
    "9999999999",
    "_",
    "_1",
    "_2",
    ".",
    "-",
    "$",
    "é",
    "٣",
    " ",
)
PIECES += tuple(kind.value for kind in Derived)
AWKWARD = ("x", "x1", "x_1", "x_1_2", "é", "", "0", "x0", "x11", "_0", "arg0", "/a.0/b_0", None)


def random_hint(rng):
    if rng.random() < 0.5:
        return rng.choice(AWKWARD)
    return "".join(rng.choices(PIECES, k=rng.randint(1, 4)))


def function_of(block, name="main", visibility=None):
    return func.FuncOp(name, (block.arg_types, []), Region(block), visibility)


def new_value(block, hint=None):
    block.add_op(op := test.TestOp(result_types=[i1]))
    op.results[0].name_hint = hint
    return op.results[0]


def values_in(top):
    blocks = [block for op in top.walk() for region in op.regions for block in region.blocks]
    return [v for b in blocks for v in (*b.args, *(r for op in b.ops for r in op.results))]


def names_in(top):
    return [value.name_hint for value in values_in(top)]


def reparsed(module):
    context = Context()
    for dialect in (Builtin, func.Func, test.Test):
        context.load_dialect(dialect)
    return Parser(context, str(module)).parse_module()


def set_hint(value, hint):
    """xDSL refuses some hints itself, and those only `NameTable.name` can be given."""
    value.name_hint = hint if value.is_valid_name(hint) else None


def test_any_hints_give_unique_names_that_survive_printing_and_parsing():
    for rng in map(random.Random, range(150)):
        blocks = [Block(arg_types=[i1] * rng.randint(0, 3)) for _ in range(2)]
        for block in blocks:
            for _ in range(rng.randint(1, 12)):
                inner = Block([test.TestTermOp()], arg_types=[i1])
                block.add_op(test.TestOp([], [i1] * rng.randrange(3), regions=[Region(inner)]))
        private = function_of(blocks[1], random_hint(rng) or "f", "private")
        module = ModuleOp([function_of(blocks[0]), private])
        for value in values_in(module):
            set_hint(value, random_hint(rng))
        table = NameTable(module)
        given = {value: value.name_hint for value in values_in(module)}
        for block in rng.choices(blocks, k=12):
            value, hint = new_value(block), random_hint(rng)
            if rng.random() < 0.5:
                given[value] = table.name(value, hint)
            else:
                set_hint(value, hint)
        for block in blocks:
            block.add_op(func.ReturnOp())
        table.commit()

        assert given == {value: value.name_hint for value in given}
        for function in module.ops:
            names = names_in(function)
            assert len(set(names)) == len(names)
            assert all(name.isascii() and not re.search(r"^\d|_\d+$|^$", name) for name in names)
        again = reparsed(module)
        assert names_in(again) == names_in(module)
        NameTable(again)
        assert str(again) == str(module)


def named(*hints, parameters=()):
    block = Block(arg_types=[i1] * len(parameters))
    for argument, name in zip(block.args, parameters, strict=True):
        argument.name_hint = name
    for hint in hints:
        new_value(block, hint)
    module = ModuleOp([function_of(block)])
    return NameTable(module), block, module


@pytest.mark.parametrize(
    ("hints", "names"),
    [
        ("x x x", "x0 x1 x2"),
        ("x x0 x", "x1 x0 x2"),
        ("fc1 fc1", "fc1 fc0"),
        ("p p_split_transform", "p0 p_split_transform"),
        ("c0__reduce_init c0_split_transform c0", "c0__reduce_init c0_split_transform c0"),
        ("c0__reduce_init c0 c0__reduce_init c0", "c0__reduce_init c0 c1__reduce_init c1"),
        ("c0__reduce_init c0__reduce_init c0", "c0__reduce_init c1__reduce_init c0"),
    ],
)
def test_names_from_hints(hints, names):
    _, _, module = named(*hints.split(), parameters=["p"])
    assert names_in(module) == ["p", *names.split()]


def test_a_name_is_not_given_again_even_after_a_trip_through_text():
    table, block, module = named("x", "x")
    block.erase_op(block.last_op)
    table.commit()
    module = reparsed(module)
    table, block = NameTable(module), module.body.block.first_op.body.block
    assert [table.name(new_value(block), hint) for hint in ("x1", "x")] == ["x2", "x3"]


def test_a_name_stays_with_its_owner_when_a_copy_is_put_ahead_of_it():
    table, block, module = named("x")
    block.insert_op_before(block.first_op.clone(), block.first_op)
    table.commit()
    assert names_in(module) == ["x1", "x0"]


def test_values_are_named_at_once_in_a_function_under_construction():
    module = ModuleOp([])
    table, block = NameTable(module), Block(arg_types=[i1, i1])
    block.args[0].name_hint = "x0"
    module.body.block.add_op(function_of(block))
    assert table.name(block.args[1], "weight") == "weight"
    hints = ("x", "fc1", "fc1", None, "é", "x1__reduce_init")
    names = [table.name(new_value(block), hint) for hint in hints]
    assert names == ["x1", "fc1", "fc0", "op0", "op1", "x1__reduce_init"]
    table.commit()
    assert names_in(module) == ["x0", "weight", *names]


def test_derived_names_tell_their_kind_and_their_original():
    partial = derived_name("c0", Derived.SPLIT)
    names = ["c0", derived_name("c0", Derived.REDUCE_INIT), partial]
    assert names == ["c0", "c0__reduce_init", "c0_split_transform"]
    names.append(derived_name(partial, Derived.REDUCE_INIT))
    kinds = [None, Derived.REDUCE_INIT, Derived.SPLIT, Derived.REDUCE_INIT]
    assert list(map(derivation_of, names)) == kinds
    assert set(map(original_name, names)) == {"c0"}
