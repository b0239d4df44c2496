"""The command that shows what a model would be sent."""

import json
from base64 import b64encode
from typing import Annotated, Literal

import typer

from store.cli.options import Bot, Db, Json, open_store
from store.cli.output import print_json, say, warn
from store.context.view import Context
from store.providers import registry
from store.values import Block

app = typer.Typer()

Form = Literal["openai", "anthropic", "responses", "gemini", "interactions", "bedrock", "ollama"]


@app.command()
def context(
    ctx: typer.Context,
    channel: Annotated[str, typer.Argument(help="The channel's id.")],
    max_tokens: Annotated[int, typer.Option(min=1, help="The budget.")] = 8000,
    max_messages: Annotated[int | None, typer.Option(min=1, help="At most this many.")] = None,
    max_chars: Annotated[int | None, typer.Option(min=1, help="Cut each to this length.")] = None,
    system: Annotated[str | None, typer.Option(help="In place of the stored prompt.")] = None,
    model: Annotated[str | None, typer.Option(help="Allow for this model's counting.")] = None,
    family: Annotated[str | None, typer.Option(help="Whose rules apply, for an alias.")] = None,
    recall: Annotated[str | None, typer.Option(help="Recall what bears on this question.")] = None,
    for_author: Annotated[str | None, typer.Option(help="Apply this id's preferences.")] = None,
    timestamps: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Show when people wrote, in this zone.")
    ] = None,
    quote_replies: Annotated[
        bool, typer.Option("--quote-replies", help="Quote what each reply answers.")
    ] = False,
    note: Annotated[str | None, typer.Option(help="Text for this request alone.")] = None,
    no_media: Annotated[
        bool, typer.Option("--no-media", help="Show attachments as notes.")
    ] = False,
    max_bytes: Annotated[int | None, typer.Option(min=1, help="The request's size limit.")] = None,
    form: Annotated[Form, typer.Option("--format", help="Whose request form.")] = "openai",
    as_json: Json = False,
    db: Db = None,
    bot: Bot = None,
) -> None:
    """Print what a model would be sent, and what was dropped."""
    found = open_store(ctx, db, bot).context(
        channel,
        system=system,
        model=model,
        family=family,
        max_tokens=max_tokens,
        max_messages=max_messages,
        max_chars=max_chars,
        recall=recall,
        for_author=for_author,
        timestamps=timestamps,
        quote_replies=quote_replies,
        note=note,
        media=not no_media,
        max_bytes=max_bytes,
    )
    if not found.messages and not found.dropped:
        warn("That channel has nothing to show. `history-store channels` lists them.")
    messages = _rendered(found, form)
    if as_json:
        facts = {"system": found.system, "tokens": found.tokens, "dropped": found.dropped}
        print_json(facts | {"messages": messages})
        return
    if registry.provider(form).system_apart and found.system:
        messages.insert(0, {"role": "system", "content": found.system})
    for message in messages:
        _print_message(message)
    say(f"{len(found.messages)} shown, {found.dropped} dropped, {found.tokens} tokens.")


def _rendered(found: Context, form: Form) -> list[Block]:
    """As on the wire, where bytes are base64."""
    messages = getattr(found, f"for_{form}")()
    return list(json.loads(json.dumps(messages, default=lambda data: b64encode(data).decode())))


def _print_message(message: Block) -> None:
    """Text as text, and all else as JSON. The indent keeps either from posing as a role."""
    rest = dict(message)
    say(f"{rest.pop('role', None) or rest.pop('type', 'item')}:")
    content = rest.pop("content", None) or rest.pop("parts", [])
    for piece in [*(content if isinstance(content, list) else [content]), rest]:
        if isinstance(piece, dict) and piece:
            piece = piece.get("text") or json.dumps(piece, ensure_ascii=False)
        for line in (piece or "").splitlines():
            say(f"  {line}")
