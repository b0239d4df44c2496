"""Anthropic's Messages API."""

from store.providers.anthropic import parse, render, rules, stream, usage
from store.providers.interface import Provider

PROVIDER = Provider(
    name=parse.FORMAT,
    stored=parse.FORMAT,
    host="anthropic",
    title="Anthropic Messages",
    system_apart=True,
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
    is_thinking=parse.is_thinking,
    assembler=stream.AnthropicAssembler,
    usage=usage.USAGE,
    rules=rules.RULES,
    render=render.render,
    define_tools=render.define_tools,
)
