"""Gemini's `generateContent`. Stored blocks are its parts.

The wire spells keys in camel case, and google-genai in either that or snake case. Both are read.
Requests are in snake case, with bytes as base64, which the SDK and the REST API both take.
"""

from store.providers.gemini import parse, render, rules, stream, usage
from store.providers.interface import Provider

PROVIDER = Provider(
    name=parse.FORMAT,
    stored=parse.FORMAT,
    host="gemini",
    title="Gemini",
    system_apart=True,
    binary=frozenset({"data", "thought_signature", "thoughtSignature"}),
    knows_block=parse.knows_block,
    is_attachment=parse.is_attachment,
    owns_message=parse.owns_message,
    owns_response=parse.owns_response,
    is_event=parse.is_event,
    read=parse.read,
    thoughts=parse.thoughts,
    read_message=parse.read_message,
    read_response=parse.read_response,
    result_block=parse.result_block,
    as_result=parse.as_result,
    assembler=stream.GeminiAssembler,
    usage=usage.USAGE,
    rules=rules.RULES,
    render=render.render,
    define_tools=render.define_tools,
)
