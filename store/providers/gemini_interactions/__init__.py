"""Gemini's Interactions API. Stored blocks are whole steps, or the content of one."""

from store.providers.gemini_interactions import parse, render, rules, stream, usage
from store.providers.interface import Provider

PROVIDER = Provider(
    name=parse.FORMAT,
    stored=parse.FORMAT,
    host="gemini",
    title="Gemini Interactions",
    system_apart=True,
    has_items=True,
    binary=frozenset({"data"}),
    knows_block=parse.knows_block,
    is_attachment=parse.is_attachment,
    owns_message=parse.is_step,
    owns_response=parse.owns_response,
    is_event=parse.is_event,
    read=parse.read,
    thoughts=parse.thoughts,
    read_message=parse.read_message,
    read_response=parse.read_response,
    result_block=parse.result_block,
    as_result=parse.as_result,
    assembler=stream.InteractionsAssembler,
    usage=usage.USAGE,
    rules=rules.RULES,
    render=render.render,
    define_tools=render.define_tools,
)
