"""Memory for an agent made by LangChain's `create_agent`."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from store import providers
from store.context.view import for_framework
from store.db.engine import waiting
from store.errors import InvalidInputError, MissingExtraError
from store.integrations.run_steps import RunStep
from store.integrations.runs import MARK, IdOption, RunCall, RunChannel, RunSettings
from store.providers.frameworks.langchain import FORMAT, HOST
from store.sync import Store

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain.agents.middleware.types import ToolCallRequest
    from langchain.agents.structured_output import StructuredOutputError
    from langchain_core.messages import (
        AIMessage,
        AnyMessage,
        BaseMessage,
        SystemMessage,
        ToolMessage,
    )
    from langgraph.config import get_config
    from langgraph.runtime import get_runtime
    from langgraph.types import Command

    from store.integrations import langchain_requests as requests
except ImportError as error:
    raise MissingExtraError("langchain") from error

__all__ = ["HistoryMiddleware"]

_Result = ToolMessage | Command[Any]


class _PreparedCall(NamedTuple):
    """A model call that is ready to be made."""

    channel: RunChannel
    run_call: RunCall
    request: ModelRequest[Any]


class HistoryMiddleware(AgentMiddleware[Any, Any, Any]):
    """Stores each step of a run, and sends the model the channel's window. List it last.

    The channel is by default the run's `thread_id`. `options` are those of `context`, and
    `recall=True` recalls for the latest question. `channel`, `author_id` and each option may be a
    function of the run's `Runtime`.
    """

    def __init__(
        self,
        history: Store,
        channel: IdOption = None,
        *,
        author_id: IdOption = None,
        **options: Any,
    ) -> None:
        self._settings = RunSettings(history, channel, author_id, options)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        call = waiting.block(self._prepare(request))
        try:
            return _last_reply(call) or waiting.block(_store_reply(call, handler(call.request)))
        except StructuredOutputError as error:
            waiting.block(call.channel.add_usage(error.ai_message, call.run_call))
            raise

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        call = await self._prepare(request)
        if last := _last_reply(call):
            return last
        try:
            response = await handler(call.request)
        except StructuredOutputError as error:
            await call.channel.add_usage(error.ai_message, call.run_call)
            raise
        except asyncio.CancelledError:
            await call.channel.count_cancelled(call.run_call)
            raise
        return await _store_reply(call, response)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        channel = self._channel()
        with channel.calling_tool():
            result = handler(request)
        return waiting.block(_store_result(channel, request, result))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        channel = self._channel()
        with channel.calling_tool():
            result = await handler(request)
        return await _store_result(channel, request, result)

    def after_agent(self, state: Any, runtime: Any) -> None:
        waiting.block(self.aafter_agent(state, runtime))

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        """Other middleware may have changed the last reply, or ended the run with its own."""
        channel = self._channel()
        await channel.store_new(_steps(channel, state["messages"]))

    def _channel(self) -> RunChannel:
        thread_id = get_config().get("configurable", {}).get("thread_id")
        if thread_id is None and self._settings.channel is None:
            raise InvalidInputError(
                "HistoryMiddleware needs a channel. Give it one, or run the agent with "
                'config={"configurable": {"thread_id": ...}}.'
            )
        return self._settings.for_run(get_runtime(), thread_id)

    async def _prepare(self, request: ModelRequest[Any]) -> _PreparedCall:
        channel = self._channel()
        said, note = _without_additions(request)
        steps = _steps(channel, said)
        await channel.store_new(steps)
        prompts = _system_prompts(request.messages)
        if channel.is_detached:
            request = request.override(messages=_this_runs(request.messages, prompts))
            return _PreparedCall(channel, RunCall(steps, None, time.perf_counter()), request)
        system = "\n\n".join(each.text for each in (request.system_message, *prompts) if each)
        (model, api), tools = requests.destination(request), requests.tools(request)
        context = await channel.context(steps, model, system, tools, note)
        if context.system and not system:
            prompts = [SystemMessage(context.system)]
        context, window = for_framework(context, FORMAT, api)
        request = request.override(messages=[*prompts, *requests.messages(window, request, api)])
        return _PreparedCall(channel, RunCall(steps, context, time.perf_counter()), request)


async def _store_result(channel: RunChannel, request: ToolCallRequest, result: _Result) -> _Result:
    """The state gets the results only when the slowest call has ended."""
    update = result.update if isinstance(result, Command) else {"messages": [result]}
    listed = update.get("messages") if isinstance(update, dict) else None
    # A tool that hands over to another agent may pass all the run's messages along.
    answers = [
        each
        for each in (listed if isinstance(listed, list) else ())
        if isinstance(each, ToolMessage) and each.tool_call_id == request.tool_call["id"]
    ][-1:]
    await channel.add(_steps(channel, answers))
    return result


def _without_additions(request: ModelRequest[Any]) -> tuple[list[BaseMessage], str]:
    """The run's messages, and the text that other middleware added to this request alone.

    A question is taken as the request words it, since it may have been redacted. Whatever else
    the request trims or clears is still stored whole.
    """
    asked = {message.id: message for message in request.messages if message.type == "human"}
    said: list[BaseMessage] = [asked.get(each.id, each) for each in request.state["messages"]]
    ids = {message.id for message in said}
    added = [message for message in request.messages if message.id not in ids]
    # LangChain answers a call whose arguments it could not parse only here.
    said += (message for message in added if isinstance(message, ToolMessage))
    return said, "\n\n".join(message.text for message in added if message.type == "human")


def _steps(channel: RunChannel, messages: Sequence[BaseMessage]) -> list[RunStep]:
    """The messages from the last marked reply on."""
    steps = []
    for message in reversed(messages):
        if isinstance(message, SystemMessage) or _is_summary(message):
            continue
        [(body, turn)] = providers.read_transcript([message], FORMAT)
        marked = channel.marked_id(message.response_metadata)
        turn = None if channel.is_counted(message.response_metadata) else turn
        steps.append(
            RunStep(None if body.results else marked or message.id, body, turn, bool(marked))
        )
        if marked:
            break
    return steps[::-1]


def _is_summary(message: BaseMessage) -> bool:
    """`SummarizationMiddleware` writes its summary as a person's message. Nobody said it."""
    return message.additional_kwargs.get("lc_source") == "summarization"


def _system_prompts(messages: Sequence[BaseMessage]) -> list[SystemMessage]:
    """The latest ones, since a checkpointer keeps those that came with every earlier input."""
    runs = groupby(reversed(messages), lambda message: message.type)
    latest = next((list(run) for type, run in runs if type == "system"), [])
    return [message for message in reversed(latest) if isinstance(message, SystemMessage)]


def _this_runs(messages: list[AnyMessage], prompts: list[SystemMessage]) -> list[AnyMessage]:
    """Without the earlier runs that a checkpoint holds, since they may have been erased."""
    asked = max((n for n, message in enumerate(messages) if message.type == "human"), default=0)
    has_earlier = any(MARK in message.response_metadata for message in messages[:asked])
    return [*prompts, *messages[asked:]] if has_earlier else messages


def _last_reply(call: _PreparedCall) -> ModelResponse[Any] | None:
    """A run with no input carries on from the store. If the last run ended, it ends so again."""
    last = call.request.messages[-1] if call.request.messages else None
    if call.run_call.steps or not isinstance(last, AIMessage):
        return None
    last.id = str(uuid.uuid4())
    _mark(call.channel, last, last.id)
    return ModelResponse([last])


def _mark(channel: RunChannel, reply: AIMessage, id: str) -> None:
    """In a new dict, since a cache's copies of a reply share the old one."""
    reply.response_metadata = reply.response_metadata | {MARK: channel.mark(id)}


async def _store_reply(call: _PreparedCall, response: ModelResponse[Any]) -> ModelResponse[Any]:
    """Structured output through a tool comes with the result of that tool."""
    channel = call.channel
    for message in response.result:
        if isinstance(message, AIMessage):
            id = await channel.unused_id(message.id)
            message.id = message.id or id
            _mark(channel, message, id)
            if host := requests.host(call.request):
                message.response_metadata[HOST] = host
            await channel.add_reply(message, id, call.run_call)
        elif isinstance(message, ToolMessage):
            await channel.add(_steps(channel, [message]))
    return response
