"""Reads a home-made source: a whole value, or a stream of lines or rows."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from store.batching import in_batches
from store.errors import InvalidInputError
from store.importers.guesser import cells
from store.importers.guesser.records import Records
from store.importers.guesser.trees import FoundChat, Tree
from store.importers.lines import Line, NoHistoryError, unwrap
from store.importers.options import Options
from store.importers.sources import Source
from store.importers.values import Reading

_SAMPLE = 500
_SAMPLE_CHARACTERS = 5_000_000
_CONTAINERS = frozenset((dict, list))


def lines_of(
    source: Source, options: Options, reading: Reading
) -> Callable[[Reading], Iterable[Line]]:
    """A function that gives the lines from the start. A whole value's lists are copied at once."""
    if source.is_table:
        return partial(_rows, source, options)
    if source.is_streamed:
        return partial(_stream, source, options)
    if not isinstance(unwrap(source.whole), dict | list):
        raise InvalidInputError(
            f"History must be a dict or a list, not {type(source.whole).__name__}. "
            "For a file, use store.transfer.import_file."
        )
    tree = Tree(options, reading, source.stem)
    conversations = tree.conversations(source.whole)
    if not conversations:
        _refuse_if_unread(tree, reading)
    tree.learn_tuples(conversations)

    def lines(_: Reading) -> Iterator[Line]:
        for found in conversations:
            yield from tree.lines(found)
        tree.records.check()

    return lines


def is_chat_row(row: dict[str, Any], options: Options) -> bool:
    """Whether a table's row says who spoke and what was said, or holds a whole conversation."""
    row = cells.opened(row)
    return cells.holds_conversation(row) or Records(options, Reading()).is_spoken(row)


def _rows(source: Source, options: Options, reading: Reading) -> Iterator[Line]:
    tree = Tree(options, reading, source.stem)
    for position, (place, raw) in enumerate(source.values(), 1):
        row = cells.opened(raw)
        if row is not raw and cells.holds_conversation(row):
            yield from _conversations_in(tree, position, place, row)
        else:
            yield from tree.read_item(row, place)
    tree.records.check()


def _stream(source: Source, options: Options, reading: Reading) -> Iterator[Line]:
    """Each value is a message, a pair or a conversation."""
    tree = Tree(options, reading, source.stem)
    sample = Tree(options, Reading(), source.stem)
    batches = in_batches(source.values(), _SAMPLE, lambda item: len(str(item)), _SAMPLE_CHARACTERS)
    first = enumerate(next(batches, ()), 1)
    tree.learn_tuples([found for n, item in first for found in _on_line(sample, n, *item)])
    anything = False
    for position, (place, value) in enumerate(source.values(), 1):
        if isinstance(value, dict) and (_is_flat(value) or tree.is_item(value)):
            lines: Iterable[Line] = tree.read_item(value, place)
        else:
            lines = _conversations_in(tree, position, place, value)
        for line in lines:
            anything = True
            yield line
    if not anything:
        _refuse_if_unread(tree, reading)
    tree.records.check()


def _conversations_in(tree: Tree, position: int, place: str, value: object) -> Iterator[Line]:
    conversations = _on_line(tree, position, place, value)
    tree.learn_tuples(conversations)
    for found in conversations:
        yield from tree.lines(found)


def _on_line(tree: Tree, position: int, place: str, value: object) -> list[FoundChat]:
    if tree.is_item(value):
        return [FoundChat(place, (), [value])]
    keyed = isinstance(value, dict) and all(str(key).lstrip("-").isdigit() for key in value)
    return tree.conversations(value, place, None if keyed else position)


def _is_flat(record: dict[Any, Any]) -> bool:
    return _CONTAINERS.isdisjoint(map(type, record.values()))


def _refuse_if_unread(tree: Tree, reading: Reading) -> None:
    """An empty history is fine, but data in which nothing was understood is not."""
    if tree.doubt:
        raise tree.doubt
    if reading.skipped and "empty conversations" not in reading.skipped:
        raise NoHistoryError(
            "No conversation was found: no list of messages or of (prompt, reply) pairs. If the "
            "fields have unusual names, give them, as in --field text=NAME --field role=NAME."
        )
