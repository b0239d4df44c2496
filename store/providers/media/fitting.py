"""The one place that decides, for each attachment of a request, what is sent."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from store.providers.entries import Entry, Target
from store.providers.media import attachments, links, pictures, room
from store.providers.media.measuring import facts_of
from store.providers.parts import (
    UNSHOWN,
    Attachment,
    FilePart,
    ImagePart,
    OpaquePart,
    Part,
    ResultPart,
    TextPart,
    attachments_in,
    results_in,
    text_of,
)
from store.providers.requests.rules import MediaLimits


def fitted(entries: list[Entry], limits: MediaLimits, target: Target) -> list[Entry]:
    """A request's entries, in which each attachment is one that the model takes, or else a note.

    This runs after the blocks of other formats have been taken off the parts, so a part that still
    has its `raw` is in the request's own format.
    """
    owners: list[int] = []
    parts: list[Part] = []
    for number, entry in enumerate(entries):
        if entry.plain:
            continue
        may_hold = entry.role != "assistant" or limits.in_replies
        for own in (*entry.parts, *entry.results):
            for part in attachments_in([own]):
                owners.append(number)
                is_in_place = may_hold or part is not own
                parts.append(_vetted(part, limits, target) if is_in_place else note(part))
    if not parts:
        return entries

    def keep_within(limit: int, weigh: Callable[[Attachment], int], used: int = 0) -> None:
        weights = [weigh(part) if isinstance(part, Attachment) else 0 for part in parts]
        for index in room.surplus(list(zip(owners, weights, strict=True)), limit, used):
            parts[index] = note(parts[index])

    keep_within(limits.images, lambda part: isinstance(part, ImagePart))
    keep_within(limits.files or len(parts), lambda part: isinstance(part, FilePart))
    keep_within(limits.pdf_pages, _pages)
    most_bytes = target.max_bytes or limits.request_bytes
    images = Counter(
        n for n, part in zip(owners, parts, strict=True) if isinstance(part, ImagePart)
    )
    are_many = limits.many_images and images.total() > limits.many_images
    side = limits.many_images_side if are_many else limits.image_side
    for index, owner in enumerate(owners):
        size = room.image_bytes(limits, most_bytes, images[owner])
        parts[index] = _as_picture(parts[index], limits, side, size)
    keep_within(most_bytes, _data_bytes, room.beside_attachments(entries, target))

    decided, holders = iter(parts), set(owners)
    return [_with(e, decided) if number in holders else e for number, e in enumerate(entries)]


def note(part: Part) -> TextPart:
    """What a model is told in place of an attachment. A text file's words can go to any model."""
    return TextPart(text if (text := text_of(part)).strip() else UNSHOWN)


def _vetted(part: Attachment, limits: MediaLimits, target: Target) -> Part:
    """A note, if no shrinking and no room in the request would help."""
    facts = facts_of(part.media) if part.media.data else None
    if facts is None:
        return part if _can_be_fetched(part, limits, target) else note(part)
    media = part.media._replace(facts=facts)
    if facts.width:
        image = part if isinstance(part, ImagePart) else ImagePart(media)
        return image._replace(media=media) if limits.image_types else note(part)
    if facts.pages and (media.type != attachments.PDF or isinstance(part, ImagePart)):
        media = media._replace(type=attachments.PDF)
        part = FilePart(media)
    is_damaged = isinstance(part, ImagePart) or (media.type == attachments.PDF and not facts.pages)
    # Servers differ most in their files, so a caller who wrote one in this form knows best.
    is_own = part.raw is not None and limits.file_types and media.type.startswith(limits.own_files)
    is_taken = (media.type in limits.file_types or is_own) and facts.size <= limits.file_bytes
    return part._replace(media=media) if is_taken and not is_damaged else note(part)


def _can_be_fetched(part: Attachment, limits: MediaLimits, target: Target) -> bool:
    media, is_image = part.media, isinstance(part, ImagePart)
    types = limits.image_types if is_image else limits.file_types
    if not types or (media.url and links.is_dead(media.url, target.now)):
        return False
    if part.raw is None:
        return bool(media.url) and (media.type or ("image" if is_image else "")) in limits.links
    is_refused_image = is_image and media.type and media.type not in types
    return media.held or bool(media.url and not is_refused_image)


def _as_picture(part: Part, limits: MediaLimits, side: int, size: int) -> Part:
    if not isinstance(part, ImagePart):
        return part
    media = part.media
    if not (media.data and media.facts):
        return part
    side = min(side, media.side or side)
    picture = pictures.fitted(media, media.facts, limits.image_types, side, size)
    return part._replace(media=picture._replace(options=media.options)) if picture else note(part)


def _pages(part: Attachment) -> int:
    return part.media.facts.pages if part.media.facts else 0


def _data_bytes(part: Attachment) -> int:
    return len(part.media.data)


def _with(entry: Entry, decided: Iterator[Part]) -> Entry:
    parts = changed(entry.parts, lambda _: next(decided))
    return entry.showing(parts, results_in(changed(entry.results, lambda _: next(decided))))


def changed(parts: Iterable[Part], change: Callable[[Attachment], Part]) -> list[Part]:
    """The parts with each attachment changed, in order, also inside results."""
    found: list[Part] = []
    for part in parts:
        if isinstance(part, Attachment):
            part = change(part)
        elif isinstance(part, ResultPart | OpaquePart):
            part = part._replace(parts=tuple(changed(part.parts, change)))
        found.append(part)
    return found
