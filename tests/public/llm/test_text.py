"""Streaming, chat templates and sampling, none of which needs a compile."""

from collections import Counter
from datetime import date

import numpy as np
import pytest
from tests.helpers.language_models import PIECES, write_json, write_tokenizer

from anyshape import CompileError, InputError
from anyshape.llm import Tokenizer
from anyshape.llm.sampling import Sampler, default_sampling
from anyshape.llm.settings import Settings
from anyshape.llm.template import ChatTemplate

HELLO = [{"role": "user", "content": "<é>"}]


@pytest.fixture
def tokenizer(tmp_path):
    write_tokenizer(tmp_path)
    return Tokenizer(tmp_path / "tokenizer.json")


def test_a_stream_gives_whole_characters_and_keeps_spaces(tokenizer):
    text = "a  b é😀 ab 日本"
    tokens = tokenizer.encode(text)
    assert list(tokenizer.stream(tokens)) == [*"a ", " b", *" é😀", " a", *"b 日本"]
    # These are where a character ends.
    for cut in 1, 2, 3, 5, 7, 11:
        rest = "".join(tokenizer.stream(tokens[cut:], after=tokens[:cut]))
        assert tokenizer.decode(tokens[:cut]) + rest == text


def test_a_stream_passes_over_tokens_with_no_text(tokenizer):
    a, b, beyond = PIECES.index("▁a"), PIECES.index("▁b"), len(PIECES) + 3
    assert list(tokenizer.stream([a, 0, beyond, b])) == ["a", " b"]


def test_a_stream_that_ends_inside_a_character_shows_that(tokenizer):
    assert "".join(tokenizer.stream(tokenizer.encode("a é")[:-1])) == "a \ufffd"


def rendered(folder, template, messages=HELLO, **variables):
    write_json(folder / "tokenizer_config.json", {"chat_template": template, "eos_token": "$"})
    return ChatTemplate(folder).render(messages, variables)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ messages[0] | tojson }}", '{"role": "user", "content": "<é>"}'),
        ("{{ [1] | tojson(indent=1) }}", "[\n 1\n]"),
        ("{% for i in [1, 2] %}\n  {% if i > 1 %}{% break %}{% endif %}\n{{ i }}{% endfor %}", "1"),
        ("{% generation %}{{ eos_token }}{% endgeneration %}", "$"),
        ("{{ tools is none }} {{ add_generation_prompt }} {{ think }}", "True True False"),
        ("{{ strftime_now('%Y') }}", str(date.today().year)),
        ([{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}], "b"),
    ],
)
def test_templates_get_what_transformers_gives(tmp_path, template, expected):
    assert rendered(tmp_path, template, think=False) == expected


def test_a_template_in_its_own_file_comes_first(tmp_path):
    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfa\r\n{{ bos_token }}")
    write_json(tmp_path / "special_tokens_map.json", {"bos_token": {"content": "^"}})
    assert rendered(tmp_path, "other") == "a\n^"


@pytest.mark.parametrize(
    ("template", "messages", "error", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", HELLO, InputError, "must alternate"),
        ("{{ messages.__class__.__name__ }}", HELLO, InputError, "unsafe"),
        ("{{ messages.append(1) }}", HELLO, InputError, "unsafe"),
        ("\n{% if %}", HELLO, CompileError, "line 2 of the chat template"),
        (None, HELLO, CompileError, "has no chat template"),
        ("a", "Hello", InputError, "a list of one or more messages"),
        ("a", [], InputError, "a list of one or more messages"),
        ("a", [*HELLO, {"role": "user"}], InputError, "message 1 needs a role and a content"),
    ],
)
def test_bad_templates_and_messages(tmp_path, template, messages, error, message):
    with pytest.raises(error, match=message):
        rendered(tmp_path, template, messages)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [0, 0, 1, 0, 0]),
        ({"temperature": 1e-300}, [0, 0, 1, 0, 0]),
        ({"temperature": 1e-40}, [0, 0, 1, 0, 0]),
        ({"temperature": 1}, [1, 0, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 0, 16, 4, 9]),
        ({"temperature": float("inf")}, [1, 0, 1, 1, 1]),
        ({"top_k": 2}, [0, 0, 4, 0, 3]),
        ({"top_k": 99}, [1, 0, 4, 2, 3]),
        ({"top_p": 0.75}, [0, 0, 4, 2, 3]),
        ({"top_p": 0}, [0, 0, 1, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 0, 4, 0, 3]),
        ({"min_p": 0.4}, [0, 0, 4, 2, 3]),
        ({"min_p": 1}, [0, 0, 1, 0, 0]),
        ({"min_p": 0.4, "temperature": 0.5}, [0, 0, 16, 0, 9]),
        ({"min_p": 0.7, "top_p": 0.75}, [0, 0, 4, 0, 3]),
        ({"min_p": 0.1, "top_p": 0.75}, [0, 0, 4, 2, 3]),
    ],
)
def test_draws_follow_the_distribution(options, weights):
    logits = np.float32([0, -np.inf, np.log(4), np.log(2), np.log(3)]) + 200
    sampler = Sampler({}, seed=0, **options)
    counts = Counter(sampler(logits) for _ in range(1500))
    assert sorted(counts) == np.flatnonzero(weights).tolist()
    shares = [counts[token] / 1500 for token in range(5)]
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.04)


def test_the_models_own_sampling_is_the_default(tmp_path):
    logits, advice = np.float32([3, 2.9, 2.8]), {"do_sample": True, "top_k": 2}

    def drawn(advice, **options):
        sampler = Sampler(default_sampling(Settings(tmp_path, advice)), seed=0, **options)
        return {sampler(logits) for _ in range(50)}

    assert drawn(advice, top_k=None) == {0, 1}
    assert drawn({"do_sample": True, "min_p": 0.85}) == {0, 1}
    assert drawn(advice, top_k=0) == {0, 1, 2}
    assert drawn(advice, temperature=0) == drawn(advice | {"do_sample": False}) == {0}


def test_top_k_is_transformers_own_where_the_authors_left_it_out(tmp_path):
    assert default_sampling(Settings(tmp_path, {"do_sample": True}))["top_k"] == 50


@pytest.mark.parametrize("logits", [[3, 2.8, 0], [-3, -3.2, -9]])
def test_a_repetition_penalty_applies_once_to_each_earlier_token(tmp_path, logits):
    defaults = default_sampling(Settings(tmp_path, {"repetition_penalty": 1.1}))
    logits = np.float32(logits)
    assert Sampler(defaults)(logits, [0, 2]) == 1
    assert Sampler(defaults, repetition_penalty=1.05)(logits, [0, 0, 0]) == 0


def test_a_nan_is_never_taken_for_a_token():
    with pytest.raises(InputError, match="a logit of nan"):
        Sampler({})(np.float32([1, np.nan]))
