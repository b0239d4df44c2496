"""Chooses the reader of a source: a named format if one fits, and otherwise the guesser."""

from collections.abc import Iterator
from dataclasses import replace

from store.errors import InvalidInputError
from store.importers import guesser
from store.importers.entries import settle
from store.importers.formats import FORMATS, MESSAGE_FORMATS
from store.importers.lines import Line
from store.importers.options import Options
from store.importers.sources import Source, SourceFormat, expecting
from store.importers.values import ImportEntry, Reading

GUESSED = "custom"
NAMES = tuple(sorted({*(f.name for f in FORMATS), *(f.name for f in MESSAGE_FORMATS), GUESSED}))


def entries(source: Source, options: Options, reading: Reading) -> Iterator[ImportEntry]:
    if options.format not in (None, *NAMES):
        raise InvalidInputError(f"The format must be one of: {', '.join(NAMES)}.")
    if source.first.get("format") == "history-store":
        raise InvalidInputError("This is an export of a history store. Import it by itself.")
    reading.skip("lines above the header", source.lines_above)
    found = recognise(source, options, reading) or _insisted_on(source, options)
    if found is None:
        return settle(guesser.lines_of(source, options, reading), reading, options, source.stem)
    format, source = found

    def lines(told: Reading) -> Iterator[Line]:
        own = replace(source)  # the dates may be looked through in the middle of the reading
        with expecting(format.title, lambda: own.place):
            yield from map(Line.with_names_as_text, format.read(own, told, options))

    reading.shapes.add(format.title)
    if options.shape or any((options.fields or {}).values()):
        reading.note(f"--shape and --field apply to this file only with --format {GUESSED}.")
    return settle(lines, reading, options, source.stem, format)


def recognise(
    source: Source, options: Options, reading: Reading
) -> tuple[SourceFormat, Source] | None:
    """The format, and what it should read: the source, or what a script has wrapped in it."""
    formats = [format for format in FORMATS if options.format in (None, format.name)]
    for format in formats:
        if format.recognises(source):
            return format, source
    if type(source.whole) is not dict:
        return None
    # As in {"conversations": [...]}, or conversations kept by their ids.
    lists = {key: value for key, value in source.whole.items() if type(value) is list and value}
    members = [(f"[{key!r}]", value) for key, value in source.whole.items()]
    candidates = [Source.of(value, source.stem, f"[{key!r}]") for key, value in lists.items()]
    inner = candidates[0] if len(lists) == 1 else Source(source.stem, lambda: members)
    for format in formats:
        if format.fits(inner):
            reading.skip("values beside the conversations", len(members) - 1 if lists else 0)
            return format, inner
    return None


def is_text_format(source: Source, options: Options) -> bool:
    """Whether a format reads the file's own lines, so that it is neither JSON nor a table."""
    return any(f.of_text and (f.name == options.format or f.fits(source)) for f in FORMATS)


def _insisted_on(source: Source, options: Options) -> tuple[SourceFormat, Source] | None:
    """With --format, a file that does not fit is read all the same, to say what is wrong."""
    if options.format in [format.name for format in MESSAGE_FORMATS]:
        return None
    return next(((format, source) for format in FORMATS if format.name == options.format), None)
