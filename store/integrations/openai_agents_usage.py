"""The model calls of an Agents SDK run: which model made each, and why it stopped."""

from collections.abc import Iterator
from typing import Any

from agents import Agent, RunConfig, RunResult, RunResultStreaming
from agents.items import ModelResponse
from agents.models import get_default_model

from store import inputs, providers
from store.providers.usage import terms_of_response
from store.values import Block, ModelCall


def calls_of(
    result: RunResult | RunResultStreaming,
    model: str | None,
    run_config: RunConfig | dict[str, Any] | None,
) -> Iterator[tuple[ModelCall, Block | None]]:
    """Each call, with the last item that it produced."""
    chosen = (
        run_config.get("model") if isinstance(run_config, dict) else run_config and run_config.model
    )
    agents = {id(item.raw_item): item.agent for item in result.new_items}
    for response in result.raw_responses:
        items: list[Block] = inputs.plain(response.to_input_items(), "An item")
        agent = next((agents[id(i)] for i in response.output if id(i) in agents), result.last_agent)
        name = model or _stated(items) or _name(chosen or agent.model, agent)
        yield _turn(response, items, name), items[-1] if items else None


def _stated(items: list[Block]) -> str | None:
    """The SDK notes the model on the items of every API but Responses."""
    return next(filter(None, (item.get("provider_data", {}).get("model") for item in items)), None)


def _name(model: Any, agent: Agent[Any]) -> str | None:
    if model is None:  # a prompt that is stored at OpenAI names a model that we cannot see
        return None if agent.prompt else get_default_model()
    name = model if isinstance(model, str) else getattr(model, "model", None)
    # The SDK takes these prefixes to choose a client. They are no part of the model's name.
    return name and str(name).removeprefix("litellm/").removeprefix("openai/")


def _turn(response: ModelResponse, items: list[Block], model: str | None) -> ModelCall:
    """The SDK keeps no status of a response. It raises for one that failed."""
    is_cut = any(item.get("status") == "incomplete" for item in items)
    _, stopped = providers.read_response(
        {"output": items, "status": "max_output_tokens" if is_cut else "completed"},
        format="responses",
    )
    turn = providers.read_usage(response.raw_usage or response.usage, model)
    turn.raw = terms_of_response({"output": items}) | (turn.raw or {})
    turn.stop_reason = stopped.stop_reason
    stated = (item.get("provider_data", {}).get("response_id") for item in items)
    turn.response_id = response.response_id or next(filter(None, stated), None)
    return turn
