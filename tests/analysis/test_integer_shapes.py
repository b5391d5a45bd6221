"""Shapes as integers, with and without ids."""

from tests.helpers.support import parse

from anyshape.analysis.integer_shapes import DimIds, integer_shape
from anyshape.dialects.registry import new_context
from anyshape.transforms.infer_shapes import InferShapes

PROGRAM = """
relax.func @main(%a: f32[?, 4], %b: f32[?, 4], %c: f32[n, 0], %d: f32[*]) -> f32[?, 4] {
  %same0 = relax.exp %a : (f32[?, 4]) -> f32[?, 4]
  %ab0 = relax.concat %a, %b axis 0 : (f32[?, 4], f32[?, 4]) -> f32[?, 4]
  %ba0 = relax.concat %b, %a axis 0 : (f32[?, 4], f32[?, 4]) -> f32[?, 4]
  %aa0 = relax.concat %a, %a axis 0 : (f32[?, 4], f32[?, 4]) -> f32[?, 4]
  %sh0 = relax.shape : !relax.shape<[n * 1 + 0, n + 1, 3]>
  relax.return %ab0 : f32[?, 4]
}
"""


def shapes(function, ids=None):
    values = [*function.args, *(result for op in function.walk() for result in op.results)]
    return {value.name_hint: integer_shape(value, ids) for value in values}


def inferred(text):
    module = parse(text)
    InferShapes().apply(new_context(), module)
    return list(module.ops)


def test_every_unknown_is_minus_one_by_default():
    expected = dict.fromkeys(["a", "b", "same0", "ab0", "ba0", "aa0"], (-1, 4))
    expected |= {"c": (-1, 0), "d": None, "sh0": (-1, -1, 3)}
    assert shapes(*parse(PROGRAM).ops) == shapes(*inferred(PROGRAM)) == expected


def test_ids_follow_sizes_and_equal_computations_and_belong_to_the_function():
    for function in inferred(PROGRAM + PROGRAM.replace("@main", "@other")):
        assert shapes(function, DimIds(function)) == {
            "a": (-2, 4),
            "b": (-3, 4),
            "c": (-4, 0),
            "d": None,
            "same0": (-2, 4),
            "ab0": (-5, 4),
            "ba0": (-5, 4),
            "aa0": (-6, 4),
            "sh0": (-4, -7, 3),
        }


def test_plain_unknowns_share_no_id_and_numbered_ones_keep_theirs():
    (function,) = parse("relax.func @main(%a: f32[?, ?, n], %b: f32[?3, ?]) { relax.return }").ops
    assert shapes(function, DimIds(function)) == {"a": (-4, -5, -6), "b": (-3, -7)}


def test_merged_sizes_have_one_id():
    (function,) = inferred("""
    relax.func @main(%a: f32[?, ?], %b: f32[?, ?]) -> f32[?, ?] {
      %y0 = relax.matmul %a, %b : (f32[?, ?], f32[?, ?]) -> f32[?, ?]
      relax.return %y0 : f32[?, ?]
    }""")
    assert shapes(function, DimIds(function)) == {"a": (-2, -3), "b": (-3, -5), "y0": (-2, -5)}


def test_an_element_count_merges_ids():
    (function,) = inferred("""
    relax.func @main(%a: f32[?2], %b: f32[?3, 4]) -> f32[?, 2, 2] {
      %y0 = relax.reshape %b to [?2, 2, 2] : (f32[?3, 4]) -> f32[?, 2, 2]
      relax.return %y0 : f32[?, 2, 2]
    }""")
    assert shapes(function, DimIds(function)) == {"a": (-2,), "b": (-2, 4), "y0": (-2, 2, 2)}


def test_a_merge_in_one_branch_leaves_the_same_id_in_the_other_alone():
    (function,) = inferred("""
    relax.func @main(%a: f32[3], %any: f32[*], %c: i1[]) -> f32[?] {
      %y0 = relax.if %c -> f32[?] {
        %merged0 = relax.match_shape %any : f32[*] -> f32[?5]
        %again0 = relax.match_shape %merged0 : f32[?5] -> f32[3]
        relax.yield %again0 : f32[3]
      } else {
        %free0 = relax.match_shape %any : f32[*] -> f32[?5]
        relax.yield %free0 : f32[?5]
      }
      relax.return %y0 : f32[?]
    }""")
    found = shapes(function, DimIds(function))
    assert (found["merged0"], found["free0"]) == ((3,), (-5,))
