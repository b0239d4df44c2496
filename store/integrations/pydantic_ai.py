"""Memory for a pydantic-ai agent."""

import asyncio
import copy
import time
import uuid
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from store import inputs, providers
from store.context.view import for_framework
from store.errors import MissingExtraError
from store.integrations.run_steps import RunStep
from store.integrations.runs import MARK, IdOption, RunCall, RunChannel, RunSettings
from store.providers.frameworks.pydantic_ai import FORMAT, SPOKEN
from store.sync import Store

try:
    import anyio
    from pydantic_ai import (
        DeferredToolRequests,
        RunContext,
        SkipModelRequest,
        ToolReturn,
        UserPromptNode,
    )
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.messages import (
        ModelMessage,
        ModelRequest,
        ModelResponse,
        SystemPromptPart,
        ToolCallPart,
        ToolReturnPart,
        UserPromptPart,
    )

    from store.integrations import pydantic_ai_requests as requests
except ImportError as error:
    raise MissingExtraError("pydantic-ai") from error

if TYPE_CHECKING:
    from pydantic_ai import AgentRunResult
    from pydantic_ai.capabilities import WrapModelRequestHandler, WrapRunHandler
    from pydantic_ai.models import ModelRequestContext

__all__ = ["HistoryCapability"]

_ACCEPTED = "Final result processed."  # how pydantic-ai answers the call that gives its output


class HistoryCapability(AbstractCapability[Any]):
    """Stores each step of a run, and sends the model the channel's window.

    `options` are those of `context`, and `recall=True` recalls for the latest question.
    `channel`, `author_id` and each option may be a function of the `RunContext`.
    """

    _run: "_Run"  # on the copy that each run gets

    def __init__(
        self, history: Store, channel: IdOption, *, author_id: IdOption = None, **options: Any
    ) -> None:
        given = channel if callable(channel) else inputs.key(channel)
        self._settings = RunSettings(history, given, author_id, options)

    @classmethod
    def get_serialization_name(cls) -> None:
        """A store cannot be written in an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        """Last, so that it sees the instructions, the tools and the model that are really used."""
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own = copy.copy(self)
        own._run = _Run(self._settings.for_run(ctx))
        return own

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: "WrapRunHandler"
    ) -> "AgentRunResult[Any]":
        """The last steps of a run are followed by no model call, and may have been cut short."""
        try:
            result = await handler()
            self._run.ended_with(result)
            return result
        finally:
            with anyio.CancelScope(shield=True):
                await self._run.finish()

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if not isinstance(node, UserPromptNode):
            self._run.messages = ctx.messages
        elif not ctx.messages and (node.user_prompt is None or node.deferred_tool_results):
            ctx.messages.extend(await self._run.resumed_messages(ctx, node))
        return node

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: "ModelRequestContext"
    ) -> "ModelRequestContext":
        self._run.messages = ctx.messages
        return replace(request_context, messages=await self._run.window(request_context))

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: "ModelRequestContext",
        handler: "WrapModelRequestHandler",
    ) -> ModelResponse:
        return await self._run.store_reply(handler(request_context))

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, handler: Any, **_: Any
    ) -> Any:
        """The run's own messages get the results only when the slowest call has ended."""
        with self._run.channel.calling_tool():
            result = await handler(args)
        await self._run.store_result(call, result)
        return result


class _Run:
    def __init__(self, channel: RunChannel) -> None:
        self.messages: list[ModelMessage] = []  # the run's own list, which it goes on adding to
        self.channel = channel
        self._stored: set[str] = set()  # the ids of the replies and calls that this run stored
        self._call: RunCall | None = None
        self._results: dict[str, ToolReturnPart] = {}  # since the last model call, by call id
        self._output_tools: set[str] = set()
        self._is_resumed = False

    async def resumed_messages(
        self, ctx: RunContext[Any], node: UserPromptNode[Any, Any]
    ) -> list[ModelMessage]:
        """The messages that a run with no prompt and no history needs in order to carry on."""
        channel = self.channel
        stop = None if channel.is_detached else await channel.resume_point()
        if stop is None:
            return []
        self._is_resumed = True
        prompts = await ctx.agent.system_prompt_parts(deps=ctx.deps) if ctx.agent else []
        mark = {MARK: channel.mark(stop.reply_id)}
        start = ModelRequest([*prompts, UserPromptPart(stop.question)], metadata=mark)
        if not node.deferred_tool_results:
            return [start]
        reply = ModelResponse([*map(requests.call_part, stop.calls)], metadata=mark)
        results = [*map(requests.result_part, stop.results)]
        return [start, reply, ModelRequest(results)] if results else [start, reply]

    async def window(self, request: "ModelRequestContext") -> list[ModelMessage]:
        channel = self.channel
        said, note = requests.without_additions(request.messages, self.messages)
        steps = self._steps(said)
        await channel.store_new(steps)
        if channel.is_detached:
            self._call = RunCall(steps, None, time.perf_counter())
            return request.messages
        kept = requests.agent_parts(request.messages, channel.marked_id)
        system = requests.system(request, kept)
        context = await channel.context(
            steps, requests.model_of(request).model_name, system, requests.tools(request), note
        )
        if context.system and not system:
            kept.setdefault(requests.FIRST, []).append(
                SystemPromptPart(providers.system_text(context.system))
            )
        extras = requests.extras(request, kept)
        context, window = for_framework(context, FORMAT, requests.api(request), extras)
        messages = requests.messages(window, kept, request)
        if self._is_resumed and not steps and window and window[-1].role == "assistant":
            last = next(each for each in reversed(messages) if isinstance(each, ModelResponse))
            self._mark(last)
            raise SkipModelRequest(last)  # the last run ended, and this one ends the same way
        self._call, self._results = RunCall(steps, context, time.perf_counter()), {}
        self._output_tools = {tool.name for tool in request.model_request_parameters.output_tools}
        return messages

    async def store_reply(self, coming: Awaitable[ModelResponse]) -> ModelResponse:
        try:
            reply = await coming
        except asyncio.CancelledError:
            if self._call:
                await self.channel.count_cancelled(self._call)
            raise
        if self._call:
            call, self._call = self._call, None
            id = self._mark(reply)
            self._stored.add(id)
            for spent in requests.failed_attempts(reply):
                await self.channel.add_usage(spent, call)
            await self.channel.add_reply(reply, id, call)
        return reply

    async def store_result(self, call: ToolCallPart, result: Any) -> None:
        value = result.return_value if isinstance(result, ToolReturn) else result
        part = ToolReturnPart(call.tool_name, value, call.tool_call_id, tool_kind=call.tool_kind)
        self._stored.add(call.tool_call_id)
        self._results[call.tool_call_id] = part
        await self.channel.add(self._steps([ModelRequest([part])]))

    def ended_with(self, result: "AgentRunResult[Any]") -> None:
        """`run_stream` answers the calls of its last reply in a list that no capability sees."""
        self.messages = result.all_messages()
        last = self.messages[-1] if self.messages else None
        if isinstance(last, ModelResponse) and not isinstance(result.output, DeferredToolRequests):
            answers = [
                self._results.get(call.tool_call_id)
                or ToolReturnPart(call.tool_name, _ACCEPTED, call.tool_call_id)
                for call in last.tool_calls
                if call.tool_call_id in self._results or call.tool_name in self._output_tools
            ]
            self.messages = [*self.messages, ModelRequest(answers)]

    async def finish(self) -> None:
        """A prompt that reached no model call may have been blocked, and is not stored."""
        steps = self._steps(self.messages)
        while steps and steps[-1].body.role == "user":
            steps.pop()
        if steps:
            await self.channel.store_new(steps)

    def _mark(self, reply: ModelResponse) -> str:
        id = str(uuid.uuid4())
        reply.metadata = (reply.metadata or {}) | {MARK: self.channel.mark(id)}
        return id

    def _steps(self, messages: Sequence[ModelMessage]) -> list[RunStep]:
        """The messages from the last marked one on. The others' ids are made of their times."""
        steps: list[RunStep] = []
        for message in reversed(messages):
            marked = self.channel.marked_id(message.metadata)
            if isinstance(message, ModelResponse):
                id = marked or f"{message.run_id}/{message.timestamp.isoformat()}"
                [(body, turn)] = providers.read_transcript([message])
                turn = None if self.channel.is_counted(message.metadata) else turn
                steps.append(RunStep(id, body, turn, bool(marked), id in self._stored))
            elif not marked:
                steps += reversed(self._in_request(message))
            if marked:
                break
        return steps[::-1]

    def _in_request(self, request: ModelRequest) -> list[RunStep]:
        spoken = [part for part in request.parts if part.part_kind in SPOKEN]
        bodies = providers.read_messages([ModelRequest(spoken)])
        steps = []
        for number, (part, body) in enumerate(zip(spoken, bodies, strict=True)):
            if body.results:
                steps.append(RunStep(None, body, may_replace=body.results[0].id in self._stored))
            else:
                id = f"{request.run_id}/{requests.time_of(part)}/{number}"
                is_feedback = part.part_kind.startswith("retry-")
                steps.append(RunStep(id, body, may_replace=False, is_feedback=is_feedback))
        return steps
