"""Making a message's attachments take fewer tokens: images shrink, and the rest become notes."""

from collections.abc import Sequence

from store import sizes
from store.providers.media import fitting
from store.providers.parts import Attachment, FilePart, Part, attachments_in, text_of

# The longest sides, in pixels, that an image may shrink to before it becomes a note.
_SIDES = (1568, 1120, 784, 448)


def within(parts: Sequence[Part], room: int) -> list[Part]:
    """A message whose attachments leave room for a conversation about them.

    No window could reach back past a message that is too large for it. The result depends on
    nothing but the message and the room, so it is the same on every turn.
    """
    if room <= 0:
        return fitting.changed(parts, fitting.note)
    left = most = room * 9 // 10

    def if_it_fits(part: Attachment) -> Part:
        nonlocal left
        if (size := _tokens([part])) > left:
            return fitting.note(part)
        left -= size
        return part

    kept = fitting.changed(parts, lambda p: fitting.note(p) if _is_hopeless(p, most) else p)
    if _tokens(kept) > most:
        kept = scaled_down(kept, room // 2)
    return fitting.changed(kept, if_it_fits)


def scaled_down(parts: list[Part], room: int) -> list[Part]:
    """The same parts, with images of the largest size at which all fit, or else the smallest."""
    for side in _SIDES:
        if _tokens(parts) > room:
            parts = _at_most(parts, side)
    return parts


def _at_most(parts: list[Part], side: int) -> list[Part]:
    def scaled(part: Attachment) -> Part:
        return part._replace(media=part.media._replace(side=min(side, part.media.side or side)))

    return fitting.changed(parts, scaled)


def _is_hopeless(part: Part, most: int) -> bool:
    return isinstance(part, FilePart) and _tokens([part]) > most


def _tokens(parts: Sequence[Part]) -> int:
    """Of the attachments alone. A text file is shortened as text is."""
    return sizes.total(part for part in attachments_in(parts) if not text_of(part))
