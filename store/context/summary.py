"""What a summarizer is shown, and which of its answers may become the summary."""

from dataclasses import replace

from store import inputs, providers
from store.context.window.cuts import cut_text
from store.errors import InvalidInputError
from store.providers.parts import CallPart
from store.reasoning import without_reasoning
from store.values import Message, ModelCall, StopReason

_NOT_WHOLE: dict[StopReason | None, str] = {
    "length": "ran out of output tokens. Allow it more",
    "refused": "refused. Try another model, or other instructions",
    "tool_call": "called a tool. Give it none",
    "interrupted": "stopped before it was done. Try again",
}


def shown(message: Message, max_tokens: int) -> Message:
    """With a line of text for each tool call, whose arguments may be all that records a fact."""
    parts = providers.parts_of(message.content, message.format)
    calls = [
        f"[Tool call: {part.name}({part.arguments})]"
        for part in parts
        if isinstance(part, CallPart)
    ]
    text = "\n".join(filter(None, [message.text, *calls]))
    if message.tokens <= max_tokens:
        return replace(message, text=text)
    cut = cut_text(text, max_tokens)
    return replace(message, text=cut, content=cut, tokens=max_tokens)


def read_answer(answer: object) -> tuple[str, ModelCall | None]:
    """The text of what a summarizer gave, and the model call if it gave a response."""
    if isinstance(answer, str):
        return inputs.plain(answer, "The summary"), None
    try:
        body, turn = providers.read_response(answer)
    except InvalidInputError as error:
        raise InvalidInputError(
            "The summarizer must give text or a model's whole response, and this "
            f"{type(answer).__name__} is neither."
        ) from error
    return body.text, turn


def accepted(text: str, turn: ModelCall | None) -> str:
    """The summary in an answer. It replaces all that went before, so it must be a whole one."""
    stays = "The summary stays as it was, because the summarizer"
    if turn and turn.stop_reason in _NOT_WHOLE:
        raise InvalidInputError(f"{stays}'s model {_NOT_WHOLE[turn.stop_reason]}.")
    text = without_reasoning(text)
    if not text.strip():
        raise InvalidInputError(
            f"{stays} gave no text, or only reasoning. Allow its model more output tokens."
        )
    return text
