"""The named formats. To add one, write its module and add it to a list here."""

from store.importers.formats.agents import adk, claude_code, codex
from store.importers.formats.assistants import (
    aistudio,
    chatgpt,
    claude,
    deepseek,
    grok,
    librechat,
    llm,
    openwebui,
)
from store.importers.formats.libraries import (
    langchain,
    llamaindex,
    pydantic_ai,
    responses,
    sharegpt,
)
from store.importers.formats.platforms import discord, messenger, slack, telegram, whatsapp
from store.importers.sources import MessageFormat, SourceFormat

FORMATS: tuple[SourceFormat, ...] = (
    deepseek.FORMAT,  # before ChatGPT's, which it resembles
    chatgpt.FORMAT,
    claude.FORMAT,
    grok.FORMAT,
    aistudio.FORMAT,
    openwebui.FORMAT,
    librechat.FORMAT,
    llm.FORMAT,
    adk.FORMAT,
    claude_code.FORMAT,
    codex.FORMAT,
    responses.TABLE,
    langchain.TABLE,
    llamaindex.TABLE,
    discord.FORMAT,
    discord.TABLE,
    telegram.FORMAT,
    slack.FORMAT,
    messenger.FORMAT,
    whatsapp.FORMAT,
)

MESSAGE_FORMATS: tuple[MessageFormat, ...] = (
    langchain.MESSAGES,
    llamaindex.MESSAGES,
    pydantic_ai.MESSAGES,
    responses.MESSAGES,
    sharegpt.MESSAGES,
)
