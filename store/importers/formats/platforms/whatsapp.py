"""WhatsApp's "Export chat", whose dates and notices follow the phone's language.

Android: 3/14/26, 09:01 - Ada: Hello
iOS:     [14.03.26, 09:01:05] Ada: Hello
"""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from itertools import pairwise

from dateutil.parser import parserinfo

from store.errors import InvalidInputError
from store.importers import chats
from store.importers.lines import Line, NoHistoryError
from store.importers.options import DATE_ORDERS, Options
from store.importers.sources import Source, SourceFormat
from store.importers.values import ChatDetails, Reading

_TITLE_LINES = 6
_ENGLISH = parserinfo()
_EXAMPLE = "3/14/26, 09:01 - Ada: Hello"
_MARKS = "\u200e\u200f\u202a\u202b\u202c\u2068\u2069\ufeff"  # of direction, and invisible
_UNMARKED = dict.fromkeys(map(ord, _MARKS))
_AFTERNOON = re.compile(
    "pm|nachm|abends|下午|晚上|傍晚|中午|午後|오후|م|ch|ös|.*(afternoon|evening)"
)
_MORNING = re.compile("am|vorm|morgens|上午|凌晨|清晨|早上|午前|오전|ص|sa|öö|.*morning")
_DATE = r"(?P<date>\d{1,4}\u200f?[-/.] ?\d\d?\u200f?[-/.] ?\d{1,4})\.?"
_TIME = (
    r"(?P<before>[^\W\d]{2})?\s?(?P<time>\d\d?[:.]\d\d(?:[:.]\d\d)?)"
    r"(?:\s?(?P<after>[^\W\d][^\d\]:-]{0,17}?))?"
)
_MONTH = r"[^\W\d]{3,10}"
# Old releases left the year out. Such a line must not pass for more of the message before it.
_SPELLED_DATE = (
    rf"(?P<date>(?:\d\d?\.?[ /-]{_MONTH}\.?|{_MONTH}\.? \d\d?)(?:,?[ /-](?:\d{{4}}|\d\d))?)"
)
_AT = r"[,،]?\s(?:(?:at|à|um|kl\.?|klo)\s)?"
_NUMERIC, _SPELLED = (
    [
        re.compile(rf"[{_MARKS}]*{pattern}(?P<rest>.*)", re.DOTALL)
        for pattern in (
            rf"{day}{_AT}{_TIME}(?:\s[-–]|:)\s",
            rf"\[[{_MARKS}]*{day}{_AT}{_TIME}\]\s",
            rf"\[{_TIME},?\s{day}\]\s",
            *([rf"{_TIME},\s{day}\s-\s"] if day is _SPELLED_DATE else []),
        )
    ]
    for day in (_DATE, _SPELLED_DATE)
)
_STRAY_START = re.compile(rf".{{1,12}}{_DATE}{_AT}{_TIME}(\]| [-–]) [^:]{{1,80}}: ")
_SAID = re.compile(r'(:?[^:\n"“]{1,80}?):(?:\s|$)(.*)', re.DOTALL)
_ATTACHED = re.compile(
    r"\u200e<[^:<>]+: ?([^<>]+)>|^\u200e?(\S[^\n]*\.\w{2,5}) \([^()\d]+\)$", re.M
)
_OMITTED = re.compile(r"<[^<>\n=/]+ [^<>\n=/]+>")  # "<Media omitted>", in any language
# iOS ends a file that was left out with its own words: "times.pdf • 2 pages document omitted".
_LEFT_OUT = re.compile(r"(.+) \u200e[^\u200e\d:<\n]+", re.DOTALL)
_PAGES = re.compile(r" • \u200e\d[^\u200e\n]*(?= \u200e)")
_FILE_NAME = re.compile(r"[^/\n]+\.\w{1,7}")
# Text that is pasted among letters of the other direction is wrapped in marks as a whole.
_PASTED = re.compile(r"[\u200e\u200f]+[\u202a\u202b]([^\u202c]*)\u202c[\u200e\u200f]*")
_EDITED = re.compile(r" ?(\u200e<[^<>:]+>|<This message was edited>)$")
_DELETED = re.compile(r"\u200e?(This message was deleted|You deleted this message)\.?|null")
_NOTICE = re.compile(r"Missed (group )?(voice|video) call|Waiting for this message")
# What a program's own log has where a chat has a person's name.
_LOGGED = re.compile(
    r"(^|[\]-] )(User|USER|Human|Bot|BOT|Chatbot|Assistant|AI|INFO|DEBUG|WARNING|ERROR): ", re.M
)
_PREFIX = re.compile(r"WhatsApp Chat (with|-) ")


def _start(line: str, patterns: Sequence[re.Pattern[str]]) -> re.Match[str] | None:
    return next(filter(None, (pattern.match(line) for pattern in patterns)), None)


def _first_start(head: str) -> re.Match[str] | None:
    lines = head.strip().splitlines()[:_TITLE_LINES]
    starts = (_start(line, patterns) for patterns in (_NUMERIC, _SPELLED) for line in lines)
    return next(filter(None, starts), None)


def fits(source: Source) -> bool:
    if not source.file or source.file.path.suffix.lower() in (".csv", ".tsv"):
        return False
    head, name = source.file.head, source.file.path.name.lower()
    start = _first_start(head)
    if start is None or head.lstrip()[0] == "{":
        return False
    if "whatsapp" in name or name == "_chat.txt" or "\u200e" in head or "end-to-end" in head:
        return True
    # A bot's or a server's log may look much the same.
    has_log_times = re.match(r"\d{4}-", start["date"]) and start["time"].count(":") == 2
    speakers = {found[2].lower() for found in _LOGGED.finditer(head)}
    return not (has_log_times or len(speakers) > 1)


def read(source: Source, reading: Reading, options: Options) -> Iterator[Line]:
    assert source.file
    path = source.file.path.absolute()
    # iOS calls every chat _chat.txt, and puts its name on the archive.
    channel = path.parent.name if source.stem == "_chat" else source.stem.removesuffix("/_chat")
    heading = ChatDetails(_PREFIX.sub("", channel.rpartition("/")[2]), is_whole=True)
    order = options.date_order or _find_order(source)
    for start, text in _messages(source, reading):
        said = _SAID.fullmatch(text)
        is_ios = start[0].lstrip(_MARKS).startswith("[")
        is_media = start[0].lstrip("\ufeff")[0] in _MARKS
        if said and _DELETED.fullmatch(said[2]):
            reading.skip("deleted messages")
        elif said and (words := _words(said[2], is_media, is_ios)) is not None:
            author = said[1].translate(_UNMARKED).strip().removeprefix("~").strip()
            at = datetime.combine(_day(start["date"], order), _time(start))
            yield Line(source.place, words, author=author, at=at, channel=channel, heading=heading)
        else:
            reading.skip("WhatsApp's own notices")


def _messages(source: Source, reading: Reading) -> Iterator[tuple[re.Match[str], str]]:
    """Each dated line with the lines that continue it."""
    assert source.file
    # Where the phone writes numbers, "14 March, 10:00 - lunch" is something that was typed.
    first = _first_start(source.file.head)
    patterns = _SPELLED if first and first.re in _SPELLED else _NUMERIC
    start, lines = None, []
    with source.file.open() as file:
        for number, line in enumerate(file, 1):
            if found := _start(line, patterns):
                if start:
                    yield start, "\n".join(lines).rstrip()
                start, lines, source.place = found, [found["rest"].rstrip("\r\n")], f"line {number}"
            elif start:
                lines.append(line.rstrip("\r\n"))
                if _STRAY_START.match(line):
                    reading.note(
                        "Lines with other text in front of their date were read as quotations "
                        "in the message above. If they are messages, remove that text."
                    )
            elif line.strip():
                reading.skip("lines above the first message")
    if start:
        yield start, "\n".join(lines).rstrip()


def _words(text: str, is_media: bool, is_ios: bool) -> str | None:
    """None for a notice, which iOS writes under a name and begins with an invisible mark."""
    if _NOTICE.fullmatch(text):
        return None
    if pasted := _PASTED.fullmatch(text):
        return pasted[1]
    first, _, caption = text.partition("\n")
    if not is_ios and _OMITTED.fullmatch(first):
        return chats.joined([chats.attachment(), caption])
    text = _EDITED.sub("", text) if not _OMITTED.fullmatch(text.lstrip(_MARKS)) else text
    text = _PAGES.sub("", text)
    named = _ATTACHED.sub(lambda file: chats.attachment(file[1] or file[2]), text)
    if named == text:
        is_marked = is_ios and text.startswith(("\u200e", "\u200f"))
        if is_marked and not is_media and "\n" not in text and "://" not in text:
            return None
        if is_marked and is_media:
            return chats.attachment() if "\n" not in text else text.translate(_UNMARKED)
        if is_ios and is_media and (file := _LEFT_OUT.fullmatch(text)):
            label = file[1].translate(_UNMARKED).strip()
            is_name = _FILE_NAME.fullmatch(label)
            return chats.attachment(label) if is_name else f"{label} {chats.attachment()}"
    return named.replace("\u200e", "")


def _time(start: re.Match[str]) -> time:
    hour, minute, *second = map(int, re.split("[:.]", start["time"]))
    if half := re.sub(r"[\s.]", "", start["before"] or start["after"] or "").lower():
        is_late = bool(_AFTERNOON.fullmatch(half))
        if half.endswith("night"):
            is_late = 6 <= hour < 12
        elif not (is_late or _MORNING.fullmatch(half)):
            raise InvalidInputError(
                "The word for morning or afternoon in this time is not known. "
                "Set the phone to 24-hour time, and export the chat again."
            )
        hour = hour % 12 + 12 * is_late
    return time(hour, minute, second[0] if second else 0)


def _day(text: str, order: str) -> date:
    numbers = re.findall(r"\d+", text)
    if name := re.search(_MONTH, text):
        order, month = "mdy", _ENGLISH.month(name[0])
        if month is None or len(numbers) < 2:
            fault = "has no year" if month else "has a month's name that is not English"
            raise InvalidInputError(
                f"The date {text} {fault}. Write the dates in full, as in 14 Mar 2026, or export "
                "the chat again from a phone that writes them in numbers."
            )
        numbers.insert(0, str(month))
    parts = dict(zip(order, numbers, strict=True))
    year = int(parts["y"]) + (2000 if len(parts["y"]) <= 2 else 0)
    try:
        return date(year, int(parts["m"]), int(parts["d"]))
    except ValueError:
        raise InvalidInputError(
            f"{text} is no date in the order {order}. Mend it, or give --date-order."
        ) from None


def _find_order(source: Source) -> str:
    """The order of day and month in which all the dates exist, and time runs forwards."""
    written = list(dict.fromkeys(start["date"] for start, _ in _messages(source, Reading())))
    source.place = ""
    if not written:
        raise NoHistoryError(f"No line starts as WhatsApp's do, such as: {_EXAMPLE}")
    if re.search(_MONTH, written[0]):
        return "mdy"  # any will do where months have names
    readings = {}
    for order in DATE_ORDERS:
        try:
            readings[order] = [_day(text, order) for text in written]
        except InvalidInputError:
            continue
    steps_back = {o: sum(b < a for a, b in pairwise(days)) for o, days in readings.items()}
    best = {o: days for o, days in readings.items() if steps_back[o] == min(steps_back.values())}
    # A year of two digits seldom comes first. It does if that brings the days closer together.
    if "ymd" in best and len(best) > 1:
        spans = {order: max(days) - min(days) for order, days in best.items() if days}
        if spans and spans.pop("ymd") < min(spans.values()):
            return "ymd"
        del best["ymd"]
    if len(set(map(tuple, best.values()))) == 1:
        return next(iter(best))
    raise InvalidInputError(
        f"The dates, such as {written[0]}, do not show one order of day and month. "
        "Give --date-order dmy, mdy or ymd."
    )


FORMAT = SourceFormat("whatsapp", "WhatsApp chat", fits, read, of_platform=True, of_text=True)
