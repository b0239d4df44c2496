"""Tools that let a model search its own past and keep facts about a person.

The channel and the person are fixed when the tools are made. No tool has an argument for either.
"""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec

from store import inputs
from store.bot_scope import BotScope
from store.context import recalled
from store.db.engine import waiting
from store.db.erasure.quotations import FOUND, READ
from store.errors import InvalidInputError
from store.memory import facts, reach, recall
from store.providers import registry
from store.providers.interface import ToolSpec
from store.search import questions
from store.values import Message, ToolCall

P = ParamSpec("P")
_Tool = Callable[..., Coroutine[Any, Any, str]]

_HITS = 8
_PAGE = 4000  # characters
_LONGEST_KEY = 200  # which leaves room for `facts.key_suffix`


def _explaining(
    tool: Callable[P, Coroutine[Any, Any, str]],
) -> Callable[P, Coroutine[Any, Any, str]]:
    """A model can mend its own mistake if it is told of it, so the mistake raises nothing."""

    @functools.wraps(tool)
    async def explaining(*args: P.args, **kwargs: P.kwargs) -> str:
        try:
            return await tool(*args, **kwargs)
        except InvalidInputError as error:
            return f"Error: {error}"

    return explaining


class _Tools:
    """The model reads these methods' docstrings and signatures as the tools' definitions."""

    def __init__(self, scope: BotScope, key: str, person: str | None) -> None:
        self._scope, self._key, self._person = scope, key, person
        self.all: list[_Tool] = [self.search_history, self.read_message]
        if person:
            self.all += [self.remember, self.forget_fact]

    @_explaining
    async def search_history(self, query: str) -> str:
        """Search the earlier conversation, including what you can no longer see. The query is a
        question or a few words."""
        scope, text = self._scope, questions.checked(query, "query")
        keys = await scope.on(self._key).read(reach.channels, scope.bot, self._key, self._person)
        asked = questions.read(text, await scope.meaning(keys, text))
        found = await scope.on(self._key).job(recall.find, scope.bot, keys, asked, 3 * _HITS)
        hits = [hit for hit in found if not _is_own_result(hit)][:_HITS]
        lines = [
            recalled.search_hit(hit, asked, has_number=hit.channel == self._key) for hit in hits
        ]
        return "\n".join([FOUND, *(lines or ["Nothing. Try other words."])])

    @_explaining
    async def read_message(self, seq: int, offset: int = 0) -> str:
        """Read a message or a tool result of this conversation that was cut or cleared. seq is its
        number. A long one comes in parts, and offset is the character to start from."""
        scope, seq, start = self._scope, _number(seq, "seq"), _number(offset, "offset")
        message = await scope.on(self._key).read(reach.message, scope.bot, self._key, seq)
        if message is None:
            raise InvalidInputError(f"This conversation has no message #{seq}.")
        text = recalled.with_calls(message)
        if start and start >= len(text):
            raise InvalidInputError(f"Message #{seq} has only {len(text)} characters.")
        end = min(start + _PAGE, len(text))
        more = f". Read on with offset={end}" if end < len(text) else ""
        heading = f"{READ}{seq}, characters {start} to {end} of {len(text)}{more}]"
        return f"{heading}\n{recalled.page(message, text[start:end])}"

    @_explaining
    async def remember(self, text: str, key: str | None = None) -> str:
        """Save a lasting fact about the person you are answering, as one short sentence. key is a
        short topic, such as "address". A fact replaces any earlier one with the same key."""
        return await self._remember(None, text, key)

    @_explaining
    async def forget_fact(self, key: str) -> str:
        """Remove a saved fact about the person you are answering, by its key."""
        scope, key = self._scope, inputs.identifier(key, "key")
        where = scope.bot, self._key, str(self._person)
        if not await scope.on(self._key).write(reach.forget_fact, *where, key):
            raise InvalidInputError("No fact that you can see here has that key.")
        return "Removed."

    @_explaining
    async def run(self, call: ToolCall) -> str:
        by_name = {tool.__name__: tool for tool in self.all}
        if (tool := by_name.get(call.name)) is None:
            raise InvalidInputError(f"There is no such tool. The tools are: {', '.join(by_name)}.")
        signature = inspect.signature(tool)
        try:
            given = signature.bind(**{k: v for k, v in call.arguments.items() if v is not None})
        except TypeError:
            raise InvalidInputError(f"The arguments must be: {call.name}{signature}") from None
        if tool == self.remember:  # the call's id leads to the very question that it answers
            return await self._remember(call.id, **given.arguments)
        return await tool(**given.arguments)

    async def _remember(self, call_id: str | None, text: object, key: object = None) -> str:
        scope, fact = self._scope, facts.checked(self._person, text, key, False)
        if len(fact.key) > _LONGEST_KEY:
            raise InvalidInputError(f"key is longer than the limit of {_LONGEST_KEY} characters.")
        if not await scope.on(self._key).write(reach.remember, scope.bot, self._key, call_id, fact):
            raise InvalidInputError("Not saved, because this person has no message here.")
        return f"Saved, with the key {fact.key}."


def _is_own_result(message: Message) -> bool:
    """An earlier search holds all the words, and would outrank the messages that it quotes."""
    return message.role == "tool" and message.text.startswith((FOUND, READ))


def _number(value: object, what: str) -> int:
    """Small models write 12 as "12", "#12" or 12.0."""
    if isinstance(value, str | float):
        digits = str(value).removeprefix("#").removesuffix(".0")
        value = int(digits) if digits.isdecimal() and len(digits) < 20 else value
    return inputs.count(value, what)


def _spec(tool: _Tool) -> ToolSpec:
    parameters = inspect.signature(tool).parameters.values()
    schema = {
        "type": "object",
        "properties": {
            p.name: {"type": "integer" if p.annotation is int else "string"} for p in parameters
        },
        "required": [p.name for p in parameters if p.default is p.empty],
    }
    return ToolSpec(tool.__name__, " ".join(str(tool.__doc__).split()), schema)


class _Definitions:
    def __init__(self, scope: BotScope, channel: object, author_id: object) -> None:
        self._tools = _Tools(scope, inputs.key(channel), inputs.id_filter(author_id, "author_id"))
        self.names = tuple(tool.__name__ for tool in self._tools.all)

    def for_anthropic(self) -> list[Any]:
        """`tools` for Anthropic's Messages API."""
        return self._defined("anthropic")

    def for_openai(self) -> list[Any]:
        """`tools` for Chat Completions."""
        return self._defined("openai")

    def for_responses(self) -> list[Any]:
        """`tools` for OpenAI's Responses API."""
        return self._defined("responses")

    def for_gemini(self) -> list[Any]:
        """`tools` for google-genai's `GenerateContentConfig`."""
        return self._defined("gemini")

    def for_interactions(self) -> list[Any]:
        """`tools` for Gemini's Interactions API."""
        return self._defined("interactions")

    def for_bedrock(self) -> list[Any]:
        """For boto3's Converse, as `toolConfig={"tools": ...}`."""
        return self._defined("bedrock")

    def for_ollama(self) -> list[Any]:
        """`tools` for the ollama client."""
        return self._defined("ollama")

    def _defined(self, provider: str) -> list[Any]:
        return registry.provider(provider).define_tools([*map(_spec, self._tools.all)])

    def _run(self, call: ToolCall) -> Coroutine[Any, Any, str]:
        if not isinstance(call, ToolCall):
            raise InvalidInputError("run takes one of a stored reply's `tool_calls`.")
        return self._tools.run(call)


class MemoryTools(_Definitions):
    """What `HistoryStore.memory_tools` gives. `names` tells its calls from those of your tools."""

    async def run(self, call: ToolCall) -> str:
        """Carry out a model's call, and give the result. A bad call gets a text that explains."""
        return await self._run(call)

    @property
    def functions(self) -> list[Callable[..., Coroutine[Any, Any, str]]]:
        """The tools as async functions, for an agent framework."""
        return list(self._tools.all)


class SyncMemoryTools(_Definitions):
    """What `SyncHistoryStore.memory_tools` gives: the same tools, blocking."""

    def run(self, call: ToolCall) -> str:
        """Carry out a model's call, and give the result. A bad call gets a text that explains."""
        return waiting.block(self._run(call))

    @property
    def functions(self) -> list[Callable[..., str]]:
        """The tools as plain functions, for an agent framework."""
        return [*map(_blocking, self._tools.all)]


def _blocking(tool: _Tool) -> Callable[..., str]:
    @functools.wraps(tool)
    def blocking(*args: Any, **kwargs: Any) -> str:
        return waiting.block(tool(*args, **kwargs))

    return blocking
