"""The bot's replies as HTML. Unlike most Markdown, this hides no word.

A link shows its address, a code fence its first line, and a list the numbers that were written.
If a word would still be lost, as in a table's surplus cell, the reply is shown as plain text.
"""

import html
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markupsafe import Markup, escape

from store.viewer import markup

_LONGEST = 200_000  # characters. More would take seconds to parse.
_WORD = re.compile(r"[^\W_]+")
_TAG = re.compile("<[^>]*>")
_MARK_TAG = re.compile("</?mark>")
# Emphasis and code, with the words inside; and the marks of headings and of tables' rules.
_MARKS = re.compile(
    r"(?<![\w*`])(\*\*?|`)([^\s*`][^\n*`]{0,200})(?<!\s)\1(?![\w*`])|^#{1,6} |^\|[-:| ]{3,200}$",
    re.MULTILINE,
)

Tokens = Sequence[Token]
Terms = dict[str, Collection[str]]  # markdown-it's `env`, with the search terms under "wanted"


def rendered(text: str, wanted: Collection[str] = ()) -> Markup:
    """Words that have any of the `wanted` search terms are marked."""
    if len(text) <= _LONGEST:
        page = _parser.render(text, {"wanted": wanted})
        shown = html.unescape(_TAG.sub(" ", _MARK_TAG.sub("", page)))
        if Counter(_WORD.findall(text)) <= Counter(_WORD.findall(shown)):
            return Markup(page)
    return Markup('<p class="typed">{}</p>').format(markup.marked(text, wanted))


def unmarked(text: str) -> str:
    """For excerpts: a reply without the commonest marks of Markdown."""
    return _MARKS.sub(r"\2", text)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(markup.OUTSIDE.match(url))

    def normalizeLink(self, url: str) -> str:
        return url  # it is shown too, and a browser encodes it by itself


def _keep_backslashes(state: StateCore) -> None:
    """They are more often part of a path or a formula than an escape."""
    for block in state.tokens:
        for token in block.children or []:
            if token.info == "escape":
                token.content = token.markup


def _keep_signs(state: StateCore) -> None:
    """`2*3*4` is arithmetic and `__init__` is a name, so neither is emphasis."""
    for block in state.tokens:
        inline, literal = block.children or [], []
        for place, token in enumerate(inline):
            if token.type in ("em_open", "strong_open"):
                before = inline[place - 1].content[-1:] if place else ""
                literal.append(token.markup == "__" or (before.isascii() and before.isalnum()))
            elif token.type not in ("em_close", "strong_close"):
                continue
            if literal[-1] if token.nesting > 0 else literal.pop():
                token.type, token.content = "text", token.markup


def _text(_self: RendererHTML, tokens: Tokens, place: int, _options: Any, env: Terms) -> str:
    return str(markup.marked(tokens[place].content, env["wanted"]))


def _inline_code(self: RendererHTML, tokens: Tokens, place: int, options: Any, env: Terms) -> str:
    return f"<code>{_text(self, tokens, place, options, env)}</code>"


def _code(self: RendererHTML, tokens: Tokens, place: int, options: Any, env: Terms) -> str:
    first_line = markup.marked(tokens[place].info.strip(), env["wanted"])
    label = f"<small>{first_line}\n</small>" if first_line else ""
    return f"<pre>{label}{_inline_code(self, tokens, place, options, env)}</pre>"


def _address(link: Token, attribute: str, env: Terms) -> str:
    told = f"{link.attrs[attribute]} {link.attrs.get('title', '')}".strip()
    return f" <small>({markup.marked(told, env['wanted'])})</small>"


def _link_open(self: RendererHTML, tokens: Tokens, place: int, *rest: Any) -> str:
    tokens[place].attrs |= {"rel": "noreferrer noopener", "target": "_blank"}
    return self.renderToken(tokens, place, *rest)


def _link_close(_self: RendererHTML, tokens: Tokens, place: int, _options: Any, env: Terms) -> str:
    link = next(tokens[at] for at in range(place, -1, -1) if tokens[at].type == "link_open")
    return "</a>" + ("" if link.markup == "autolink" else _address(link, "href", env))


def _image(_self: RendererHTML, tokens: Tokens, place: int, _options: Any, env: Terms) -> str:
    """A link, because loading the image would tell its server who is reading."""
    image = tokens[place]
    link = markup.outside_link(str(image.attrs["src"]), f"Image: {image.content or 'untitled'}")
    return f"{link}{_address(image, 'src', env)}"


def _item(_self: RendererHTML, tokens: Tokens, place: int, *_rest: Any) -> str:
    item = tokens[place]
    number = f'<span class="number">{escape(item.info + item.markup)}</span> ' if item.info else ""
    return f"<li>{number}"


def _cell(self: RendererHTML, tokens: Tokens, place: int, *rest: Any) -> str:
    """The content security policy allows no `style` attribute."""
    if style := tokens[place].attrs.pop("style", None):
        tokens[place].attrs["class"] = str(style).removeprefix("text-align:")
    return self.renderToken(tokens, place, *rest)


_parser = _Parser("js-default", {"html": False, "breaks": True, "maxNesting": 20})
_parser.disable(["reference", "entity"])  # `[1]: https://...` and `&copy;` stay as written
_parser.core.ruler.before("text_join", "keep_backslashes", _keep_backslashes)
_parser.core.ruler.push("keep_signs", _keep_signs)
_parser.add_render_rule("text", _text)
_parser.add_render_rule("code_inline", _inline_code)
_parser.add_render_rule("code_block", _code)
_parser.add_render_rule("fence", _code)
_parser.add_render_rule("link_open", _link_open)
_parser.add_render_rule("link_close", _link_close)
_parser.add_render_rule("image", _image)
_parser.add_render_rule("list_item_open", _item)
_parser.add_render_rule("th_open", _cell)
_parser.add_render_rule("td_open", _cell)
