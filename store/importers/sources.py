"""What a format reads from, and what a format is."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from store.errors import InvalidInputError
from store.importers.files.text import TextFile
from store.importers.lines import Line, at_place
from store.importers.names import fold
from store.importers.options import Options
from store.importers.tools import CallPairing
from store.importers.values import Reading

# Gives each value with its place, such as "line 3" or "[2]". It may be called several times.
Values = Callable[[], Iterable[tuple[str, Any]]]


@dataclass
class Source:
    """A file, a table or a live value, as a series of items: lines, rows or a list's members."""

    stem: str  # the channel of a conversation that has no key of its own
    values: Values = tuple
    whole: Any = None  # all the data, if it is in memory
    is_streamed: bool = False
    is_table: bool = False
    lines_above: int = 0  # a title above a table's header
    file: TextFile | None = None
    place: str = ""  # where a format is reading, for its lines and its errors
    shared: dict[Any, Any] = field(default_factory=dict)  # among the files of one folder

    @classmethod
    def of(cls, data: object, stem: str, place: str = "") -> "Source":
        def values() -> Iterable[tuple[str, Any]]:
            if isinstance(data, list):
                return ((f"{place}[{index}]", item) for index, item in enumerate(data))
            return [(place, data)]

        return cls(stem, values, data)

    @cached_property
    def first(self) -> dict[Any, Any]:
        """The first item, by which a format is recognised. Empty if it is no dict."""
        item = next((item for _, item in self.values()), None)
        return item if isinstance(item, dict) else {}

    def items(self) -> Iterator[Any]:
        for place, item in self.values():
            self.place = place
            yield item
            self.place = ""

    def within(self, item: Any, *keys: str) -> Iterator[Any]:
        """The members of the list `item[key][key]...`, with `place` following them."""
        outer = self.place
        for key in keys:
            item = item[key]
        path = outer + "".join(f"[{key!r}]" for key in keys)
        for index, member in enumerate(item):
            self.place = f"{path}[{index}]"
            yield member
        self.place = outer

    def key(self, own: object) -> str:
        """A conversation's channel: its own id, or else the file's name and its place there."""
        return str(own or (f"{self.stem}/{self.place}" if self.place else self.stem))


@dataclass(frozen=True)
class SourceFormat:
    """What one product saves. `read` may let a KeyError or TypeError escape for a damaged item."""

    name: str  # for --format
    title: str  # for the report
    fits: Callable[[Source], bool]
    read: Callable[[Source, Reading, Options], Iterable[Line]]
    of_platform: bool = False  # people and bots speak under their names, and no role is given
    of_text: bool = False  # it reads `Source.file` itself
    newest_file_first: bool = False  # a long chat is cut into files, and number 1 is the newest
    columns: frozenset[str] = frozenset()  # folded names that only this product's table has

    def recognises(self, source: Source) -> bool:
        return (source.is_table and self.has_table(source.first)) or self.fits(source)

    def has_table(self, columns: Iterable[Any]) -> bool:
        return bool(self.columns) and self.columns <= {fold(str(name)) for name in columns}


@dataclass(frozen=True)
class MessageFormat:
    """How a library writes one message. Its users keep those in containers of their own making.

    `read` gives the message, and the record's other fields, which may say where and when.
    """

    name: str
    title: str
    marks: frozenset[str]  # `fits` is asked only about records that have one of these keys
    fits: Callable[[dict[Any, Any]], bool]
    read: Callable[[dict[Any, Any], CallPairing], tuple[Line, dict[Any, Any]]]
    split: Callable[[dict[Any, Any]], list[dict[Any, Any]]] | None = None  # into single messages


@contextmanager
def expecting(title: str, place: Callable[[], str]) -> Iterator[None]:
    """Turn what a format's reader trips over into an error that says where."""
    try:
        yield
    except UnicodeError:
        raise
    except InvalidInputError as error:
        raise at_place(place(), error) from None
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        lacks = isinstance(error, KeyError) and str(error).strip("'").isidentifier()
        fault = f"lacks {error}" if lacks else "has a field of the wrong type"
        advice = "Export it again or, if it is a format of your own, give --format custom."
        problem = InvalidInputError(f"Read as {title}, this {fault}. {advice}")
        raise at_place(place(), problem) from None
