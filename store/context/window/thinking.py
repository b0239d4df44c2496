"""Which thinking a window keeps. Some is valid only after the very request that it answered."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from store import sizes
from store.context.steps import Step
from store.providers.parts import essentials, is_prefix_bound

_MOST_CHECKS = 32


def left_out(step: Step) -> Step:
    if not _thinks(step):
        return step
    parts = essentials(step.parts)
    return replace(
        step, parts=parts, tokens=step.tokens - sizes.total(step.parts) + sizes.total(parts)
    )


def without_gaps(wholes: Sequence[Step], shown: list[Step]) -> list[Step]:
    """If a step has lost its thinking, so do all before it: models refuse thinking with a gap."""
    lost = False
    for index in range(len(shown) - 1, -1, -1):
        form = shown[index]
        if form.plain or not _thinks(wholes[index]):
            continue
        if not _thinks(form):
            lost = True
        elif lost or form.pinned:  # what followed a pin may be short, or dropped
            shown[index], lost = left_out(form), True
    return shown


def replayable_from(shown: Sequence[Step], began_alike: Callable[[int], bool] | None) -> int:
    """From which step on thinking is valid even though its reply was stored without a context.

    That is tried for the open exchange alone. `began_alike` takes a number of last steps, and says
    whether the request before them was the start of this one. None means that all were.
    """
    since, checks = len(shown), 0
    for index in range(len(shown) - 1, -1, -1):
        step = shown[index]
        if step.opens:
            break
        if not step.fingerprint and _thinks(step):
            checks += 1
            if began_alike and (checks > _MOST_CHECKS or not began_alike(len(shown) - index)):
                break
            since = index
    return since


def _thinks(step: Step) -> bool:
    return any(map(is_prefix_bound, step.parts))
