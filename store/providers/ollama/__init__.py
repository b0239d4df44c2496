"""Ollama's own API. Its messages are stored in Chat Completions form, which Ollama speaks too."""

from store.providers import openai_chat
from store.providers.interface import Provider
from store.providers.ollama import parse, render, rules, stream, usage

PROVIDER = Provider(
    name=parse.FORMAT,
    stored=parse.FORMAT,
    host="ollama",
    title="Ollama",
    system_apart=False,
    variant_of=openai_chat.PROVIDER,
    binary=frozenset({"images"}),
    read=openai_chat.PROVIDER.read,
    define_tools=openai_chat.PROVIDER.define_tools,
    owns_message=parse.owns_message,
    owns_response=parse.owns_response,
    is_event=parse.is_event,
    read_message=parse.read_message,
    read_response=parse.read_response,
    assembler=stream.OllamaAssembler,
    usage=usage.USAGE,
    rules=rules.RULES,
    render=render.render,
)
