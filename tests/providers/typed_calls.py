"""A program for mypy alone, which hands each rendered request to its SDK. It is never run."""

from typing import assert_type

import anthropic
import ollama
import openai
from google import genai
from types_boto3_bedrock_runtime import BedrockRuntimeClient

from store import Context, HistoryStore


async def ask(history: HistoryStore, bedrock: BedrockRuntimeClient) -> None:
    context = await history.context("c")
    replies = [
        anthropic.Anthropic().messages.create(
            model="m", max_tokens=9, system=context.system, messages=context.for_anthropic()
        ),
        openai.OpenAI().chat.completions.create(model="m", messages=context.for_openai()),
        openai.OpenAI().responses.create(model="m", input=context.for_responses()),
        genai.Client().models.generate_content(model="m", contents=context.for_gemini()),
        genai.Client().interactions.create(model="m", input=context.for_interactions()),
        bedrock.converse(modelId="m", messages=context.for_bedrock(cache=True)),
        ollama.chat("m", context.for_ollama()),
    ]
    for reply in replies:
        await history.add_response("c", reply, context=context)
    assert_type(context.for_ollama()[0]["content"], str)


def mix_up(context: Context, bedrock: BedrockRuntimeClient) -> None:
    """Strict mypy reports a comment here that has no error to silence."""
    chat, claude = openai.OpenAI().chat.completions, anthropic.Anthropic().messages
    chat.create(model="m", messages=context.for_anthropic())  # type: ignore[arg-type]
    chat.create(model="m", messages=context.for_responses())  # type: ignore[arg-type]
    chat.create(model="m", messages=context.for_gemini())  # type: ignore[arg-type]
    chat.create(model="m", messages=context.for_bedrock())  # type: ignore[arg-type]
    claude.create(model="m", max_tokens=9, messages=context.for_openai())  # type: ignore[arg-type]
    bedrock.converse(modelId="m", messages=context.for_ollama())  # type: ignore[arg-type]
