"""Token counts of text: tiktoken's where its vocabulary can be had, and estimates otherwise."""

import logging
import os
import time
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from store import threads

if TYPE_CHECKING:
    from tiktoken import Encoding

ENCODING = "o200k_base"
_DOWNLOAD_SECONDS = 3.0
_DISK_SECONDS = 27.0  # on top of those. A file does load, though slowly on a busy machine
_CACHED_AS = "fb374d419588a4632f3f557e76b4b70aebbca790"  # tiktoken's name for its file
# tiktoken panics on a megabyte of spaces, and is slow on long runs well before that.
_CHUNK = 16_000
_LONGEST_REMEMBERED = 100_000

_log = logging.getLogger("store")
_lock = threads.Lock()
_encoding: "Encoding | None" = None
_deadline: float | None = None
_settled = False


def wait() -> None:
    """Wait for the vocabulary, for a few seconds in the life of a process at most.

    tiktoken downloads it with no timeout, so that happens on a thread which nobody joins.
    Counts turn exact whenever it arrives.
    """
    global _deadline
    if _settled:
        return
    with _lock:
        if _deadline is None:
            _deadline = time.monotonic() + _DOWNLOAD_SECONDS
            threads.start(_load, "history-store-tiktoken")
    while not _settled and time.monotonic() < _deadline + (_DISK_SECONDS if _is_on_disk() else 0):
        time.sleep(0.01)
    _settle()


def is_settled() -> bool:
    """Whether `wait` would return at once."""
    return _settled


def exact() -> bool:
    """Whether `count` is tiktoken's. Ask before counting: the answer can only turn to yes."""
    return _encoding is not None


def count(text: str) -> int:
    if _encoding is None:
        # Four ASCII characters to a token, and about one token for each CJK character.
        return (2 * len(text.encode(errors="replace")) - len(text) + 3) // 4
    if len(text) <= _CHUNK:
        return len(_encoding.encode_ordinary(text))
    return sum(count(text[start : start + _CHUNK]) for start in range(0, len(text), _CHUNK))


def count_recurring(text: str) -> int:
    """For text that comes back turn after turn, such as a system prompt, a notice or a name."""
    return _remembered(text, exact()) if len(text) <= _LONGEST_REMEMBERED else count(text)


@lru_cache(maxsize=512)
def _remembered(text: str, _exact: bool) -> int:
    return count(text)


def _load() -> None:
    global _encoding
    try:
        import tiktoken

        _encoding = tiktoken.get_encoding(ENCODING)
    except Exception as error:  # a write must not fail for this, whatever it is
        _log.debug("tiktoken's vocabulary did not load: %s", type(error).__name__)
    _settle()


def _is_on_disk() -> bool:
    folder = os.environ.get("TIKTOKEN_CACHE_DIR")
    return bool(folder and os.access(Path(folder, _CACHED_AS), os.R_OK))


def _settle() -> None:
    global _settled
    with _lock:
        if not _settled and _encoding is None and not _is_on_disk():
            _log.warning(
                "Token counts are estimates, because tiktoken's %s vocabulary is not at hand. "
                "For exact ones, allow its download or set TIKTOKEN_CACHE_DIR to a folder "
                "that holds it.",
                ENCODING,
            )
        _settled = True


def _after_fork() -> None:
    """The child has no thread that loads the vocabulary, so it must start its own."""
    global _lock, _deadline, _settled
    _lock, _deadline, _settled = threads.Lock(), None, _encoding is not None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
