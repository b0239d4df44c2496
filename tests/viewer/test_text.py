"""Stored text on a page: nothing that was written is changed or hidden."""

import html
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from store.search import terms
from store.viewer import markdown, markup
from tests.support.viewer import get, text_of

TYPED = [
    r"\\server\share",
    "__init__.py",
    "2*3*4",
    "1984.",
    "```see the log\nline\n```",
    "  a\n  b",
]
PIECES = ["*", "**", "_", "`", "```", "\n", "\n\n", " ", "|", "|-|", "[", "](", ")", "![", '"', "#"]
PIECES += ["https://x.test/", "<", ">", "1. ", "7) ", "- ", "&copy;", "\\", "]: ", "~~", "é", "记"]


def test_what_people_typed_is_shown_as_they_typed_it(sync, address):
    for text in TYPED:
        sync.add("c", text)
    sync.add("c", "**Bold**", role="assistant")
    page = get(address("/conversation", channel="c")).text
    shown = re.findall('<div class="prose typed"[^>]*>(.*?)</div>', page, re.DOTALL)
    assert [html.unescape(text) for text in shown] == TYPED
    assert "<strong>Bold</strong>" in page


@pytest.mark.parametrize(
    "reply, shown",
    [
        ("**A** 2*3*4 in __init__.py", "A 2*3*4 in __init__.py"),
        ("1984.", "1984."),
        (r"\\server\share\*.txt \(x\)", r"\\server\share\*.txt \(x\)"),
        ("1. one\n1. two\n5. five", "1. one 1. two 5. five"),
        ("```see the log\nline\n```", "see the log line"),
        ('[docs](https://x.test/é "Title")', "docs (https://x.test/é Title)"),
        ("![cat](https://x.test/c)", "Image: cat (https://x.test/c)"),
        ("这是**重要**的 `id`s", "这是 重要 的 id s"),
        ("| a |\n|-|\n| b | surplus |", "| a | |-| | b | surplus |"),
    ],
)
def test_markdown_hides_no_word(reply, shown):
    assert text_of(markdown.rendered(reply)) == shown


@given(st.lists(st.sampled_from(PIECES) | st.integers(0, 99).map("w{}w".format), max_size=25))
def test_any_reply_keeps_all_its_words(pieces):
    reply = "".join(pieces)
    written, shown = (
        Counter(re.findall(r"w\d+w", text)) for text in (reply, text_of(markdown.rendered(reply)))
    )
    assert written <= shown


@pytest.mark.parametrize("text", ['{"a": 1, "a": 2}', '{"price": 1.10}', "[1e400]", "{no json"])
def test_json_is_not_laid_out_if_that_would_change_it(text):
    assert markup.indented(text) == text


@pytest.mark.parametrize(
    "text, query, expected",
    [
        ("<b>Running</b> runs", "run", "&lt;b&gt;<mark>Running</mark>&lt;/b&gt; <mark>runs</mark>"),
        ("Cafe\u0301!", "café", "<mark>Cafe\u0301</mark>!"),
        ("我的记忆力很好", "记忆力", "我的<mark>记忆力</mark>很好"),
        ("a " * 500 + "end", "end", "…" + "a " * 40 + "<mark>end</mark>"),
    ],
    ids=range(4),
)
def test_a_hit_has_its_words_marked(text, query, expected):
    assert markup.excerpt(text, set(terms.split(query))) == expected


def test_the_excerpt_of_a_reply_has_no_marks_of_markdown():
    assert markdown.unmarked("**Big** `cats`: 2*3*4") == "Big cats: 2*3*4"
