"""Tuples, whose members have no names and are told apart by their values."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from store.errors import InvalidInputError
from store.importers.lines import unwrap
from store.importers.names import is_name, is_said, role_word
from store.importers.options import Options
from store.importers.times import looks_like_time
from store.importers.values import Reading

_MOSTLY = 0.7
_HANDLE = re.compile(r"@?[^\W\d_][\w.-]+")
# A model writes whole sentences. People in a chat seldom trouble to.
_POLISHED = re.compile(r"[^a-z].*[^\w\s]\s*", re.DOTALL)
_HANDLE_MARK = re.compile(r"[@_\d]")
# What a bot answers in one word, again and again.
_VERDICT = re.compile(
    r"true|false|positive|negative|neutral|(in)?correct|(in)?valid|(un)?safe|spam|done|saved|noted"
    r"|success|error|unknown",
    re.IGNORECASE,
)
_YEAR_2015 = 1_420_000_000
_YEAR_2022 = 1_641_000_000
_YEAR_SECONDS = 31_536_000
_MONTH_SECONDS = 2_600_000


def has_roles(rows: Sequence[list[Any]]) -> bool:
    """Whether one conversation is plainly (role, text), whatever the others are."""
    words = {role_word(row[0]) for row in rows}
    return len(words) > 1 and None not in words


def name_members(rows: Sequence[list[Any]], options: Options, reading: Reading) -> list[str]:
    """A field name for each position, from all the tuples of one length."""
    if options.shape == "pairs" and len(rows[0]) == 2 and not options.fields:
        return ["prompt", "reply"]
    given = {name: meaning for meaning, name in (options.fields or {}).items()}
    columns = [[unwrap(value) for value in column] for column in zip(*rows, strict=True)]
    # Positions that the user has named stay numbers, which `Records` looks up like any name.
    named = [
        str(number) if str(number) in given else _kind(column)
        for number, column in enumerate(columns, 1)
    ]
    texts = [index for index, name in enumerate(named) if name == "text"]
    known = {given.get(name, name) for name in named if name != "text"}
    if not known & {"text", "prompt", "reply"}:
        for index, name in zip(
            texts, _name_texts([columns[i] for i in texts], known, options), strict=True
        ):
            named[index] = name
    else:
        named = ["member" if name == "text" else name for name in named]
    is_guessed_pair = "prompt" in named and options.shape is None
    if is_guessed_pair and all(map(_are_handles, columns[named.index("prompt")])):
        reading.note(
            "Words that may be names were read as prompts. If they are names, give "
            "--assistant NAME or --no-assistant."
        )
    if "is_bot" in named:
        _check_flag(named, columns, options)
    if "time" in named:
        _check_time(named, columns, reading)
    return [
        name if name not in ("member", *named[:index]) else f"member{index + 1}"
        for index, name in enumerate(named)
    ]


def _check_flag(named: list[str], columns: list[list[Any]], options: Options) -> None:
    """People speak first, so a flag that starts true may mark them. Names can tell otherwise."""
    place = named.index("is_bot")
    flags = columns[place]
    if not flags[0] or "text" not in named or "role" in named:
        return
    if "author" in named:
        authors = columns[named.index("author")]
        others = {str(name) for name, flag in zip(authors, flags, strict=True) if not flag}
        if len(others) != 1 or options.assistant is not None or role_word(authors[0]):
            return
    raise InvalidInputError(
        "The flag is true on the first message, so it may mark the user or the bot. Give "
        f"--field is_user={place + 1} or --field is_bot={place + 1}."
    )


def _check_time(named: list[str], columns: list[list[Any]], reading: Reading) -> None:
    """Telegram's ids are in the range of times in seconds.

    From one message to the next, a time moves on a little. An id stays, or jumps by years.
    """
    place = named.index("time")
    values = [value for value in columns[place] if value is not None]
    if not all(isinstance(value, int) and value < 10**10 for value in values):
        return
    steps = [abs(later - earlier) for earlier, later in pairwise(values)]
    near = sum(0 < step <= _MONTH_SECONDS for step in steps)
    far = sum(step > _MONTH_SECONDS for step in steps)
    moves_on = near > 0 and near * 2 >= far
    # A few exchanges have no steps to go by. But few bots with a model are older than 2022,
    # an id seldom stands behind what was said, and hardly any falls in the last month.
    stays = len(set(values)) * 2 < len(values)
    is_behind = not {"text", "prompt"}.isdisjoint(named[:place])
    is_likely = not stays and (min(values) > _YEAR_2022 or is_behind)
    is_recent = all(abs(time.time() - value) < _MONTH_SECONDS for value in values)
    is_in_range = min(values) >= _YEAR_2015 and max(values) <= time.time() + _YEAR_SECONDS
    if not (is_in_range and (moves_on or is_likely or is_recent)):
        raise InvalidInputError(
            f"Member {place + 1} of these tuples may be a time or a person's id. Give "
            f"--field time={place + 1} or --field author_id={place + 1}."
        )
    if not moves_on:
        reading.note(
            f"Member {place + 1} of the tuples was read as a time. "
            f"If it is a person's id, give --field author_id={place + 1}."
        )


def _kind(column: list[Any]) -> str:
    values = [value for value in column if value is not None]
    if not values:
        return "text"  # the unanswered half of a pair
    if all(isinstance(value, int) and value in (0, 1) for value in values):
        return "is_bot"
    if all(map(looks_like_time, values)):
        return "time"
    if all(re.fullmatch(r"\d{17,20}" if isinstance(v, str) else r"\d{5,}", str(v)) for v in values):
        return "author_id"
    said = any(isinstance(v, str | list) or _is_message(v) for v in values)
    return "text" if said else "member"


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and bool({"content", "text", "parts"} & value.keys())


def _name_texts(columns: list[list[Any]], known: set[str], options: Options) -> list[str]:
    empty = [all(value is None for value in column) for column in columns]
    if len(columns) > 2 and any(empty):
        drop = len(empty) - 1 - empty[::-1].index(True)
        named = _name_texts(columns[:drop] + columns[drop + 1 :], known, options)
        return [*named[:drop], "member", *named[drop:]]
    roles = [all(map(role_word, column)) for column in columns]
    if len(columns) == 1 and options.shape != "pairs":
        return ["text"]
    if len(columns) == 2:
        return _name_two(columns, roles, known, options)
    if len(columns) == 3:
        if any(roles) and options.shape != "pairs":
            others = [column for i, column in enumerate(columns) if i != roles.index(True)]
            first, second = (_share_of_names(column) for column in others)
            named = ["author", "text"] if first >= second else ["text", "author"]
            named.insert(roles.index(True), "role")
            return named
        if _are_speakers(columns[0], columns[1], options) and not _are_speakers(
            columns[1], columns[2], options
        ):
            return ["author", "prompt", "reply"]
    raise _unclear()


def _unclear() -> InvalidInputError:
    return InvalidInputError(
        "What the members of these tuples mean is not clear. Number them from 1, as in "
        "--field author=1 --field prompt=2 --field reply=3, or --field role=1 --field text=2. "
        "If each is a conversation in which the user and the bot take turns, give --shape "
        "alternating."
    )


def _name_two(
    columns: list[list[Any]], roles: list[bool], known: set[str], options: Options
) -> list[str]:
    first, second = columns
    if options.shape == "pairs":
        return ["prompt", "reply"]
    if any(roles):
        return ["role", "text"] if roles[0] else ["text", "role"]
    # A bot may repeat a short reply, so the second is a speaker only if the bot is among them.
    if _names_the_bot(second, options) and not _are_speakers(first, second, options):
        return ["text", "author"]
    if options.shape == "messages":
        return ["author", "text"]
    if known & {"is_bot", "is_user"}:
        if sum(map(is_said, first)) > len(first) * _MOSTLY:
            raise _unclear()
        return ["author", "text"]
    if not _are_speakers(first, second, options):
        if _may_be_signed(first, second):
            raise InvalidInputError(
                "These may be (text, name) or (prompt, reply). Give --field text=1 "
                "--field author=2, or --shape pairs."
            )
        return ["prompt", "reply"]
    others = [value for value in first if not role_word(value)]
    if options.assistant is None and _share_of_names(others) < _MOSTLY:
        raise InvalidInputError(
            "Some of these start with a role, and others with what looks like a prompt. Give "
            "--shape pairs if they are (prompt, reply), or --shape messages if (speaker, text)."
        )
    if options.assistant is None and not any(map(role_word, first)):
        raise InvalidInputError(
            "These look like (name, text), but nothing says which speaker is your bot. Give "
            "--assistant NAME, or --no-assistant. If they are (prompt, reply), give --shape pairs."
        )
    return ["author", "text"]


def _are_speakers(column: list[Any], said: list[Any], options: Options) -> bool:
    """Speakers look like names, and come back to say something else. Prompts seldom do either."""
    if not all(isinstance(value, str) for value in column):
        return False
    if _names_the_bot(column, options):
        return True
    if _share_of_names(column) < _MOSTLY:
        return False
    if _come_back(column, said):
        return True
    names = set(column)
    if not all(map(is_name, names)):
        return False
    proper = all(re.fullmatch(r"[A-Z]\D+|\S*[_#]\S*", name) for name in names)
    titled = proper and all(word[0].isupper() for name in names for word in name.split()[1:])
    if titled and len(names) > 1:
        return True
    texts = [text if isinstance(text, str) else "" for text in said]
    are_replies = all(map(_POLISHED.fullmatch, texts))
    words = [word for name in names for word in name.split()]
    is_short = len(words) == len(names) or (len(words) < 2 * len(names) and not are_replies)
    if not (is_short and all(map(_are_handles, names))):
        return False
    if options.assistant is False:
        return True
    # Prompts may be single words too, so it takes a further sign. ("foo", "bar") gives none.
    if 2 * sum(map(_repeats, column, texts)) >= len(texts):
        return False
    if len(names) == 1:  # only what is said can tell: ("ada", "is the ferry running")
        return all(_is_chatty(text, least=3) for text in texts)
    if any(map(_HANDLE_MARK.search, names)) and any(" " in text for text in texts):
        return not are_replies or any("_" in name or "@" in name for name in names)
    return 2 * sum(_is_chatty(text, least=2) for text in texts) >= len(texts)


def _may_be_signed(texts: list[Any], words: list[Any]) -> bool:
    """Whether single words behind the texts may name their speakers, and not answer them."""
    if not (all(map(_is_handle, words)) and len(set(words)) > 1 and _come_back(words, texts)):
        return False
    are_asked = all(str(text).rstrip().endswith("?") for text in texts)
    return not (are_asked or any(map(_VERDICT.fullmatch, words)))


def _repeats(word: str, text: str) -> bool:
    """A reply often takes up its prompt, and people seldom say their own names."""
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.IGNORECASE))


def _come_back(names: list[Any], said: list[Any]) -> bool:
    """Whether at least half of the tuples have a name that also says something else."""
    sayings = defaultdict(list)
    for name, text in zip(names, said, strict=True):
        sayings[str(name)].append(str(text))
    return 2 * sum(len(texts) for texts in sayings.values() if len(set(texts)) > 1) >= len(names)


def _is_handle(value: object) -> bool:
    """Chinese and Japanese have no spaces, so only a script with capitals shows one word."""
    word = str(value)
    return is_name(value) and bool(_HANDLE.fullmatch(word)) and word.lower() != word.upper()


def _are_handles(value: object) -> bool:
    """Such as "ada" or "ada lovelace"."""
    return is_name(value) and all(map(_is_handle, str(value).split()))


def _is_chatty(text: str, least: int) -> bool:
    """Whether it is a phrase of at least so many words, in lower case."""
    return text[:1].islower() and len(text.split()) >= least


def _names_the_bot(column: list[Any], options: Options) -> bool:
    if any(str(value).strip().casefold() in options.assistants for value in column):
        return True
    roles = sum(bool(role_word(value)) for value in column)
    return roles * (6 if roles > 1 else 3) >= len(column)


def _share_of_names(column: list[Any]) -> float:
    return sum(map(is_name, column)) / len(column)
