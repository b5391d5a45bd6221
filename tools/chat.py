"""`anyshape chat`."""

from __future__ import annotations

import argparse
import io
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module

from anyshape.runtime.errors import InputError
from anyshape.tools.arguments import add_quantize_option, add_threads_option

SUMMARY = "talk to a language model"
DETAILS = (
    "Each line of input is a message. Ctrl-C stops a reply, and Ctrl-D ends the conversation."
    " Sampling options that are left out are as the model's own files say."
)
EXAMPLE = "HuggingFaceTB/SmolLM2-135M-Instruct --quantize int4"

Messages = list[dict[str, str]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a folder, or a name on Hugging Face's hub")
    add_quantize_option(parser)
    add_threads_option(parser)
    parser.add_argument("--system", metavar="TEXT", help="a system message to start with")
    parser.add_argument("--max-new-tokens", type=int, metavar="N", help="the most in one reply")
    parser.add_argument(
        "--temperature", type=float, metavar="T", help="0 takes the likeliest token"
    )
    parser.add_argument("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    parser.add_argument(
        "--top-p", type=float, metavar="P", help="draw from the fewest whose probability is P"
    )
    parser.add_argument(
        "--min-p", type=float, metavar="P", help="skip tokens under P times the likeliest's chance"
    )
    parser.add_argument(
        "--repetition-penalty", type=float, metavar="R", help="above 1, repeats are less likely"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="makes the draws repeatable")


def run(args: argparse.Namespace) -> None:
    from anyshape import llm

    sampling = "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed"
    options = {name: getattr(args, name) for name in ("max_new_tokens", *sampling)}
    system = [] if args.system is None else [{"role": "system", "content": args.system}]
    model = llm.load(args.model, args.quantize, args.threads)
    chat = partial(model.chat, **options)
    # This computes nothing, but finds a bad option or template before anything has been typed.
    chat([*system, {"role": "user", "content": ""}])
    for stream in sys.stdin, sys.stdout:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # A stray byte must not end the conversation.
    turns: Messages = []
    is_interactive, refused = sys.stdin.isatty(), 0
    for line in _typed_lines() if is_interactive else _piped_lines():
        if not line.strip():
            continue
        try:
            asked, pieces = _ask(chat, system, [*turns, {"role": "user", "content": line}])
            reply = _show(pieces)
        except InputError as error:
            print(f"error: {error}", file=sys.stderr)
            refused += 1
        else:
            turns = [*asked, {"role": "assistant", "content": reply}]
    if refused and not is_interactive:
        raise InputError(f"{refused} of the messages got no reply")


def _ask(
    chat: Callable[[Messages], Iterator[str]], system: Messages, turns: Messages
) -> tuple[Messages, Iterator[str]]:
    """Starts a reply, and gives the turns that it sees: the latest that the context can hold."""
    start = 0
    while True:
        try:
            pieces = chat([*system, *turns[start:]])
        except InputError:
            # A question leaves with its answer, since templates want the roles to alternate.
            if (start := start + 2) > len(turns):
                raise
        else:
            if start:
                print(f"note: the context is full; forgot {start} messages", file=sys.stderr)
            return turns[start:], pieces


def _show(pieces: Iterator[str]) -> str:
    """Prints a reply as it comes, and gives as much of it as came before any Ctrl-C."""
    reply = ""
    with warnings.catch_warnings(record=True) as notes, suppress(KeyboardInterrupt):
        for piece in pieces:
            reply += piece
            print(piece, end="", flush=True)
    print(flush=True)
    for note in notes:
        print(f"note: {note.message}", file=sys.stderr)
    return reply


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import_module("readline")  # It gives `input` line editing and a history.
    with suppress(EOFError):
        while True:
            try:
                yield input("> ")
            except KeyboardInterrupt:
                # One that comes just too late for a reply must not lose the conversation.
                print("\n(Ctrl-D ends the conversation)")
    print()


def _piped_lines() -> Iterator[str]:
    lines = io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig", errors="replace")
    return (line.rstrip("\n") for line in lines)
