"""OpenAI's Chat Completions, which most other servers speak too.

A message with more than a role and content is stored whole, as a list of one block.
"""

from store.providers.interface import Provider
from store.providers.openai_chat import parse, render, rules, stream, usage

PROVIDER = Provider(
    name="openai",
    stored=parse.FORMAT,
    host="openai",
    title="OpenAI Chat Completions",
    system_apart=False,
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
    assembler=stream.ChatAssembler,
    usage=usage.USAGE,
    rules=rules.RULES,
    render=render.render,
    define_tools=render.define_tools,
)
