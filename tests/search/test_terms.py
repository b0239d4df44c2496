import re
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from store.search import questions, terms


def test_entries_are_as_this_version_has_always_made_them():
    """If this fails, by our change or the stemmer's, raise `terms.VERSION`."""
    entry = terms.entry("Cafés generously RUNNING 记忆?", "user", "Zoë", date(2026, 3, 1))
    assert (terms.VERSION, entry) == (2, "cafe generous run 记忆 记 忆 §zoe ¶y2026 ¶m3 ¶asks")


@given(st.text(st.characters()))
def test_an_entry_holds_its_own_text_as_a_query_and_no_syntax(text):
    entry = terms.entry(text, "user", text, None)
    assert set(terms.split(text)) <= set(terms.of_text(entry).split(" "))
    assert re.fullmatch("[a-z0-9 \x80-\U0010ffff]*", entry)


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ("What was the name of my cat?", ["name", "cat"]),
        ("What did Will say about the US?", ["will", "us"]),
        ("Who are you?", ["who", "are", "you"]),
    ],
)
def test_a_question_keeps_its_telling_words(question, words):
    assert [word.forms[0] for word in questions.read(question).words] == words


@pytest.mark.parametrize(
    ("question", "dates"),
    [
        ("May I ask what we may do?", []),
        ("what happened in may", [("¶m5",)]),
        ("On May 3, 2024?", [("¶m5", "¶y2024")]),
    ],
)
def test_a_question_can_name_a_date(question, dates):
    assert questions.read(question).dates == dates
