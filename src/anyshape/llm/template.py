"""A model's chat template, which lays a conversation out as the text that it was trained on."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, TypeAlias, cast

from anyshape import CompileError, InputError
from anyshape.llm.extras import extra
from anyshape.llm.settings import Settings, read_text

Message: TypeAlias = Mapping[str, Any]


class ChatTemplate:
    """Runs in Jinja's sandbox, with the names and the filters that transformers provides."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._settings = Settings.read(folder / "tokenizer_config.json")
        older = Settings.read(folder / "special_tokens_map.json")
        self.special_tokens = _special_tokens(older) | _special_tokens(self._settings)
        """The text of each, by names such as `eos_token`."""

    def render(self, messages: Iterable[Message], variables: Mapping[str, Any] | None) -> str:
        """Gives the conversation, up to where the model's reply starts."""
        if not isinstance(variables, Mapping | None):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise InputError("variables is a mapping from names to values")
        names = {"add_generation_prompt": True, "tools": None, "documents": None}
        names = {**self.special_tokens, **names, **(variables or {})}
        template, conversation = self._template, _checked_messages(messages)
        try:
            return template.render({**names, "messages": conversation})
        except Exception as error:  # A template is a program, and may raise anything.
            raise InputError(f"the chat template refused the messages: {error}") from None

    @cached_property
    def _template(self) -> Any:
        path, source = self._source()
        environment = extra("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=["jinja2.ext.loopcontrols", _generation_blocks()],
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {"raise_exception": _raise, "strftime_now": _format_now}
        try:
            return environment.from_string(source)
        except extra("jinja2").TemplateSyntaxError as error:
            place = f"{path}: line {error.lineno} of the chat template"
            raise CompileError(f"{place}: {error.message}") from None

    def _source(self) -> tuple[Path, str]:
        if (path := self._folder / "chat_template.jinja").exists():
            return path, read_text(path)
        settings = self._settings
        if "chat_template" not in settings:
            raise CompileError(
                f"{self._folder} has no chat template, so it can only continue a text with generate"
            )
        if not isinstance(settings.values["chat_template"], list):
            return settings.path, settings.text("chat_template")
        for named in settings.items("chat_template"):
            match named:
                case {"name": "default", "template": str(source)}:
                    return settings.path, source
                case _:
                    pass
        raise settings.error("none of the chat templates is called default")


def _special_tokens(settings: Settings) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, value in settings.values.items():
        match value:
            case str(text) | {"content": str(text)} if name.endswith("_token"):
                found[name] = text
            case _:
                pass
    return found


def _checked_messages(messages: Any) -> list[dict[str, Any]]:
    example = 'as in [{"role": "user", "content": "Hello"}]'
    is_list = isinstance(messages, Iterable) and not isinstance(messages, str | Mapping)
    if not (given := list(cast(Iterable[Any], messages)) if is_list else []):
        raise InputError(f"a conversation is a list of one or more messages, {example}")
    checked: list[dict[str, Any]] = []
    for position, message in enumerate(given):
        fields = cast(Message, message if isinstance(message, Mapping) else {})
        checked.append({key: value for key, value in fields.items() if value is not None})
        if "role" not in checked[-1] or not checked[-1].keys() & {"content", "tool_calls"}:
            raise InputError(f"message {position} needs a role and a content, {example}")
    return checked


def _generation_blocks() -> type:
    """Makes the extension for `{% generation %}`, which only marks text for training."""

    class GenerationBlocks(extra("jinja2.ext").Extension):
        tags = {"generation"}

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    return GenerationBlocks


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Replaces Jinja's own filter, which sorts keys and escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise ValueError(message)


def _format_now(format: str) -> str:
    return datetime.now().strftime(format)
