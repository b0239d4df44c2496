"""Amazon Bedrock's Converse API. A block is a dict with one key, which names its kind.

boto3 takes media as bytes. They are stored as base64, and rendered as bytes again.
"""

from store.providers.bedrock import parse, render, rules, stream, usage
from store.providers.interface import Provider

PROVIDER = Provider(
    name=parse.FORMAT,
    stored=parse.FORMAT,
    host="bedrock",
    title="Bedrock Converse",
    system_apart=True,
    binary=parse.BINARY,
    knows_block=parse.knows_block,
    is_attachment=parse.is_attachment,
    owns_response=parse.owns_response,
    is_event=parse.is_event,
    read=parse.read,
    thoughts=parse.thoughts,
    read_message=parse.read_message,
    read_response=parse.read_response,
    result_block=parse.result_block,
    is_thinking=parse.is_thinking,
    is_system_block=parse.is_system_block,
    assembler=stream.BedrockAssembler,
    usage=usage.USAGE,
    rules=rules.RULES,
    render=render.render,
    define_tools=render.define_tools,
)
