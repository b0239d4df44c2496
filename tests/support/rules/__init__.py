"""The providers' rules for a request, written apart from the code that must keep them.

Each check raises `Rejected` where the real API would answer 400.
"""

from tests.support.rules.anthropic import Signatures, check_anthropic
from tests.support.rules.bedrock import check_bedrock
from tests.support.rules.common import THINKING, Rejected, blocks_of, dicts_in, require
from tests.support.rules.gemini import check_gemini
from tests.support.rules.interactions import check_interactions
from tests.support.rules.media import check_media
from tests.support.rules.ollama import check_ollama
from tests.support.rules.openai import check_chat, check_responses

__all__ = [
    "FORMATS",
    "THINKING",
    "Rejected",
    "Signatures",
    "blocks_of",
    "check",
    "check_anthropic",
    "check_bedrock",
    "check_chat",
    "check_context",
    "check_gemini",
    "check_ollama",
    "check_responses",
    "dicts_in",
    "require",
]

FORMATS = ("anthropic", "openai", "responses", "gemini", "interactions", "bedrock", "ollama")


def check(
    format, messages, *, system="", tools=None, model=None, may_end_with_reply=False, lenient=False
):
    """`tools` and `model` are None where they are not known, and their rules are then left out.

    `lenient` lets pass a few things that some requests get away with, and others do not.
    """
    options = {"may_end_with_reply": may_end_with_reply, "lenient": lenient}
    match format:
        case "anthropic":
            check_anthropic(messages, system, tools, **options)
        case "openai":
            check_chat(messages, model=model)
        case "responses":
            check_responses(messages, model=model)
        case "gemini":
            check_gemini(messages, model=model, **options)
        case "interactions":
            check_interactions(messages, model=model, may_end_with_reply=may_end_with_reply)
        case "bedrock":
            blocks = system if isinstance(system, list) else []
            check_bedrock(messages, blocks, tools, model=model, **options)
        case "ollama":
            check_ollama(messages)
        case _:
            raise ValueError(format)
    check_media("gemini" if format == "interactions" else format, messages, model)


def check_context(context, *, tools=None, model=None):
    """Check a context in every form. Pass the `tools` and `model` that it was made for."""
    known = {"system": context.system, "tools": tools, "model": model, "may_end_with_reply": True}
    for format in FORMATS:
        check(format, getattr(context, f"for_{format}")(), **known)
    check("bedrock", context.for_bedrock(cache=True), **known)
    check_chat(context.for_openai(alternate=True), model=model, alternate=True)
