"""A real list and a real dict whose owner makes every change, however deep inside them it is.

They are subclasses, because `json.dumps` and the SDKs accept nothing less.
"""

from collections.abc import Callable
from typing import Any


class Watched:
    # Is given the container and a function that changes one, and returns what that does.
    on_change: Callable[["Watched", Callable[["Watched"], Any]], Any]


def _reporting(method: Callable[..., Any]) -> Callable[..., Any]:
    def change(self: Watched, /, *args: Any, **kwargs: Any) -> Any:
        return self.on_change(self, lambda target: method(target, *args, **kwargs))

    return change


class WatchedList(Watched, list[Any]):
    append = _reporting(list.append)
    extend = _reporting(list.extend)
    insert = _reporting(list.insert)
    pop = _reporting(list.pop)
    remove = _reporting(list.remove)
    clear = _reporting(list.clear)
    sort = _reporting(list.sort)
    reverse = _reporting(list.reverse)
    __setitem__ = _reporting(list.__setitem__)
    __delitem__ = _reporting(list.__delitem__)
    __iadd__ = _reporting(list.__iadd__)
    __imul__ = _reporting(list.__imul__)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a plain list."""
        return list, (list(self),)


class WatchedDict(Watched, dict[str, Any]):
    update = _reporting(dict.update)
    setdefault = _reporting(dict.setdefault)
    pop = _reporting(dict.pop)
    popitem = _reporting(dict.popitem)
    clear = _reporting(dict.clear)
    __setitem__ = _reporting(dict.__setitem__)
    __delitem__ = _reporting(dict.__delitem__)
    __ior__ = _reporting(dict.__ior__)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def fill(target: WatchedList | WatchedDict, value: Any) -> None:
    """Make `target` equal to `value` without reporting it. Containers inside it are reused."""

    def inner(old: Any, new: Any) -> Any:
        if not isinstance(new, list | dict):
            return new
        kind = WatchedList if isinstance(new, list) else WatchedDict
        if type(old) is not kind or old.on_change != target.on_change:
            old = kind()
            old.on_change = target.on_change
        fill(old, new)
        return old

    if isinstance(target, WatchedList):
        padded = [*target, *[None] * len(value)]
        list.__setitem__(target, slice(None), [*map(inner, padded, value)])
    else:
        items = {key: inner(target.get(key), item) for key, item in value.items()}
        for key in target.keys() - items.keys():  # not `clear`: another thread may be reading
            dict.__delitem__(target, key)
        dict.update(target, items)
