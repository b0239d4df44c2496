"""The size of a request, by a count that owes nothing to the store's own bookkeeping."""

import json

from store import tokens

SMALLEST_IMAGE = 258


def said(context):
    """Each text, call's arguments and result of a request, in order."""
    found = []
    for message in context.for_anthropic(cache=False):
        for block in message["content"]:
            found += _texts(block)
    return found


def counted(context):
    messages = context.for_anthropic(cache=False)
    images = json.dumps(messages).count('"type": "image"')
    texts = [*filter(None, [context.system]), *said(context)]
    return sum(map(tokens.count, texts)) + 3 * len(messages) + SMALLEST_IMAGE * images


def _texts(block):
    match block:
        case {"type": "tool_use", "input": arguments}:
            return [json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))]
        case {"content": list(inner)}:
            return [text for each in inner for text in _texts(each)]
        case {"text": str(text)} | {"thinking": str(text)} | {"content": str(text)}:
            return [text]
    return []
