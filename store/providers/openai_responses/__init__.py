"""OpenAI's Responses API. Stored blocks are whole items, or the content of one message."""

from store.providers.interface import Provider
from store.providers.openai_responses import parse, render, rules, stream, usage

PROVIDER = Provider(
    name=parse.FORMAT,
    stored=parse.FORMAT,
    host="openai",
    title="OpenAI Responses",
    system_apart=False,
    has_items=True,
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
    assembler=stream.ResponsesAssembler,
    usage=usage.USAGE,
    rules=rules.RULES,
    render=render.render,
    define_tools=render.define_tools,
)
