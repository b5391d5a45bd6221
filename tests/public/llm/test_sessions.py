"""A tiny Llama against NumPy: sessions, replies and `anyshape chat`."""

import io
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tests.helpers.language_models import llama_logits, write_json, write_llama

from anyshape import InputError, llm
from anyshape.llm.decoders import CheckpointDecoder
from anyshape.tools import cli

TOKENS = np.random.default_rng(1).integers(0, 272, 300).tolist()
HELLO = [{"role": "user", "content": "ab a"}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_llama(tmp_path_factory.mktemp("llama"))
    write_json(folder / "generation_config.json", {"eos_token_id": [5, 6]})
    return llm.load(folder, threads=1)


@pytest.fixture
def steps(monkeypatch):
    """Lists the tokens of each step. If `interrupted` is set, Ctrl-C comes after that step."""

    class Steps(list):
        interrupted = None

    def step(decoder, tokens, cache):
        logits = original(decoder, tokens, cache)
        seen.append(list(tokens))
        if len(seen) == seen.interrupted:
            raise KeyboardInterrupt
        return logits

    seen, original = Steps(), CheckpointDecoder.step
    monkeypatch.setattr(CheckpointDecoder, "step", step)
    return seen


def assert_logits(actual, tokens):
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, llama_logits(tokens)[-1], atol=2e-3)


def greedy(model, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(llama_logits(tokens)[-1].argmax()))
    return model.tokenizer.decode(tokens[len(prompt) :])


def chat_prompt(model, text):
    return model.tokenizer.encode(f"<s>{text}a:", add_special_tokens=False)


def test_any_split_of_a_sequence_gives_its_logits(model, steps):
    session = model.session()
    for start, stop in [(0, 1), (1, 6), (6, 7), (7, 299), (299, 300)]:
        assert_logits(session.feed(np.array(TOKENS[start:stop])), TOKENS[:stop])
    assert list(map(len, steps)) == [1, 5, 1, 256, 36, 1]
    session.truncate(3)
    assert_logits(session.feed([9]), [*TOKENS[:3], 9])
    assert session.tokens == (*TOKENS[:3], 9)


def test_replace_feeds_only_what_is_new(model, steps):
    session = model.session()
    for tokens in [1, 2, 3, 4], [1, 2, 3, 4, 5, 6], [1, 2, 7], [1, 2, 7], [8]:
        assert_logits(session.replace(tokens), tokens)
    assert steps == [[1, 2, 3, 4], [5, 6], [7], [7], [8]]


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        ([1, 272], "token 272, at position 1, is out of range; the vocabulary is from 0 to 271"),
        ([-1], "token -1, at position 0"),
        ([2**70], "is out of range"),
        ([], "there are no tokens"),
        ([1.5], "flat sequence of integers"),
        ([[1, 2]], "flat sequence of integers"),
        (3, "flat sequence of integers"),
        ("text", "not text"),
        ([1] * 299, "301 tokens are beyond the context of 300"),
    ],
)
def test_a_session_works_on_after_bad_tokens(model, tokens, message):
    session = model.session()
    session.feed([3, 4])
    with pytest.raises(InputError, match=message):
        session.feed(tokens)
    assert_logits(session.feed([5]), [3, 4, 5])


def test_an_interrupted_prompt_adds_nothing(model, steps):
    session, steps.interrupted = model.session(), 2
    session.feed([3, 4])
    with pytest.raises(KeyboardInterrupt):
        session.feed(TOKENS[:280])
    assert_logits(session.feed([5]), [3, 4, 5])


def test_threads_share_a_model(model):
    prompts = [list(range(start, start + 5)) for start in range(40, 48)]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda prompt: "".join(model.generate(prompt, 6)), prompts))
    for prompt, reply in zip(prompts, replies, strict=True):
        assert reply == greedy(model, prompt, 6)


def test_a_session_has_one_user_at_a_time(model, monkeypatch):
    session = model.session()
    monkeypatch.setattr(CheckpointDecoder, "step", lambda *_: session.feed([1]))
    with pytest.raises(InputError, match="in use by another call"):
        session.feed([1])


def test_replies_may_be_interleaved(model):
    texts = "a b", "ab"
    pairs = zip(*(model.generate(text, 5) for text in texts), strict=True)
    for text, pieces in zip(texts, zip(*pairs, strict=True), strict=True):
        assert "".join(pieces) == greedy(model, model.tokenizer.encode(text), 5)


@pytest.mark.filterwarnings("error")
def test_a_reply_ends_at_a_stop_token_or_with_the_context(model, monkeypatch):
    assert model.stop_tokens == {1, 5, 6}
    assert list(model.generate("a", 0)) == []
    prompt = [*TOKENS[:297], 259]
    for limit in None, 4:
        with pytest.warns(UserWarning, match="cut short: the context holds 300 tokens") as caught:
            assert "".join(model.generate(prompt, limit)) == greedy(model, prompt, 3)
        assert caught[0].filename == __file__
    assert "".join(model.generate(prompt, 3)) == greedy(model, prompt, 3)
    whole = "".join(model.generate("a b", 8))
    monkeypatch.setattr(model, "stop_tokens", {2 + ord(whole[4])})
    assert "".join(model.generate("a b")) == whole.partition(whole[4])[0]


def test_a_conversation_reuses_its_cache(model, steps):
    reply = "".join(model.chat(HELLO, 4))
    assert reply == greedy(model, chat_prompt(model, "u:ab a</s>"), 4)
    steps.clear()
    later = [*HELLO, {"role": "assistant", "content": reply}, {"role": "user", "content": "b"}]
    prompt = chat_prompt(model, f"u:ab a</s>a:{reply}</s>u:b</s>")
    assert "".join(model.chat(later, 3)) == greedy(model, prompt, 3)
    assert steps[0] == prompt[len(chat_prompt(model, "u:ab a</s>")) + 3 :]


def test_a_penalty_covers_the_prompt_and_the_reply(model):
    tokens = list(range(40, 80))
    reply = "".join(model.generate(tokens, 12, repetition_penalty=100))
    assert len(set(reply) - set(model.tokenizer.decode(tokens))) == 12


def test_a_reply_survives_other_use_of_its_session(model):
    session, reply = model.session(), ""
    for piece in model.generate("a b", 6, session=session):
        reply += piece
        session.replace(TOKENS[:5])
    assert reply == "".join(model.generate("a b", 6))


def test_ctrl_c_on_entering_any_function_leaves_the_session_free(model):
    def interrupt(frame, event, argument):
        if next(calls) == at:
            raise KeyboardInterrupt

    session, tracer = model.session(), sys.gettrace()
    for at in range(10):  # noqa: B007
        calls, kept = itertools.count(), []
        sys.settrace(interrupt)
        try:
            session.truncate(0)
        except KeyboardInterrupt as error:
            kept.append(error)  # A notebook keeps the traceback, and so its frames.
        finally:
            sys.settrace(tracer)
        assert_logits(session.replace([3, 4]), [3, 4])


def test_a_seed_repeats_a_reply(model):
    session = model.session()
    replies = [
        "".join(model.chat(HELLO, 12, temperature=3, seed=s, session=session)) for s in (1, 2, 1)
    ]
    assert replies[0] == replies[2] != replies[1]
    assert session.tokens


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "temperature must be a number of 0 or more"),
        ({"temperature": float("nan")}, "temperature must be"),
        ({"top_p": 1.5}, "top_p must be a number from 0 to 1"),
        ({"min_p": 2}, "min_p must be a number from 0 to 1"),
        ({"top_k": 0.5}, "top_k must be an integer"),
        ({"seed": -1}, "seed must be an integer of 0 or more"),
        ({"max_new_tokens": "3"}, "max_new_tokens must be"),
        ({"topk": 3}, "there is no option topk"),
        ({"session": 3}, "must come from this model"),
        ({"prompt": "b " * 400}, "beyond the context"),
        ({"prompt": "\ud800"}, "not valid Unicode"),
    ],
)
def test_bad_options_are_refused_before_the_first_piece(model, options, message):
    with pytest.raises(InputError, match=message):
        model.generate(**{"prompt": "a"} | options)


@pytest.fixture
def chat(model, monkeypatch, capsys):
    """Runs the command on piped bytes, and gives its status, its lines and its errors."""

    def run(data, *options):
        monkeypatch.setattr(llm, "load", lambda *_: model)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        status = cli.main(["chat", "tiny", "--max-new-tokens", "4", *options])
        out, errors = capsys.readouterr()
        return status, out.splitlines(), errors

    return run


@pytest.mark.parametrize("data", [b"ab a\nb\n", b"\xef\xbb\xbfab a\r\n\r\nb"])
def test_the_command_answers_each_line(model, chat, data):
    first = greedy(model, chat_prompt(model, "s:ab</s>u:ab a</s>"), 4)
    second = greedy(model, chat_prompt(model, f"s:ab</s>u:ab a</s>a:{first}</s>u:b</s>"), 4)
    assert chat(data, "--system", "ab") == (0, [first, second], "")


def test_the_command_goes_on_after_a_message_that_is_too_long(model, chat):
    status, lines, errors = chat(b"c" * 400 + b"\nb\n")
    assert (status, lines) == (1, [greedy(model, chat_prompt(model, "u:b</s>"), 4)])
    assert "beyond the context of 300" in errors


def test_the_command_forgets_the_oldest_exchange_when_the_context_is_full(model, chat):
    status, lines, errors = chat(b"c" * 200 + b"\nb\n" + b"d" * 200, "--system", "ab")
    kept = f"s:ab</s>u:b</s>a:{lines[1]}</s>u:{'d' * 200}</s>"
    assert (status, lines[2]) == (0, greedy(model, chat_prompt(model, kept), 4))
    assert errors == "note: the context is full; forgot 2 messages\n"


@pytest.mark.filterwarnings("default")
def test_the_command_tells_of_each_reply_that_is_cut_short(model, chat):
    message = b"c" * (299 - len(chat_prompt(model, "u:</s>"))) + b"\n"
    status, lines, errors = chat(message * 2, "--min-p", "1")
    assert (status, len(lines), errors.count("note: the reply was cut short")) == (0, 2, 2)


def test_a_terminal_goes_on_after_ctrl_c_at_the_prompt_and_a_stray_byte(model, monkeypatch, capsys):
    class Terminal(io.TextIOWrapper):
        is_interrupted = False

        def isatty(self):
            return True

        def readline(self, size=-1):
            if not self.is_interrupted:
                self.is_interrupted = True
                raise KeyboardInterrupt
            return super().readline(size)

    monkeypatch.setattr(llm, "load", lambda *_: model)
    monkeypatch.setattr(sys, "stdin", Terminal(io.BytesIO(b"\xff\n"), encoding="utf-8"))
    assert cli.main(["chat", "tiny", "--max-new-tokens", "4"]) == 0
    assert greedy(model, chat_prompt(model, "u:\ufffd</s>"), 4) in capsys.readouterr().out


def test_the_command_refuses_a_bad_option_before_any_message(chat):
    assert chat(b"", "--top-p", "2") == (
        1,
        [],
        "error: top_p must be a number from 0 to 1, not 2.0\n",
    )


def test_ctrl_c_stops_a_reply_and_not_the_conversation(model, chat, steps):
    steps.interrupted = 3
    first = greedy(model, chat_prompt(model, "u:a</s>"), 2)
    second = greedy(model, chat_prompt(model, f"u:a</s>a:{first}</s>u:b</s>"), 4)
    assert chat(b"a\nb\n") == (0, [first, second], "")
