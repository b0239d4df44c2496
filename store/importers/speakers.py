"""Who is our bot. A doubt is raised at the end, when every speaker has been seen."""

import re

from store.errors import InvalidInputError
from store.importers.lines import Line
from store.importers.names import MODELS, ROLES, role_word
from store.importers.options import Options
from store.importers.values import Reading
from store.values import Role

_MAX_LISTED = 8
_INSIDE_A_LINE = re.compile(r"line \d+\[")


class Speakers:
    """`of_platform`: the data is a chat platform's, where a name is never a role."""

    def __init__(self, options: Options, reading: Reading, *, of_platform: bool) -> None:
        self._ours = options.assistants
        self._reading = reading
        self._may_be_silent = options.assistant_is_known
        self._settled = options.assistant is not None
        self._of_platform = of_platform
        self._unmarked: set[str] = set()  # named, with nothing to say that they are people
        self._some_bots: set[str] = set()
        self._own_bots: set[str] = set()  # by id, or by name where a record has no id
        self._named_with_id: set[str] = set()
        self._models: set[str] = set()
        self._roles = dict.fromkeys(ROLES.values(), 0)
        self._last_role: Role | None = None
        self._system_replies = 0  # some bots log their answers under that role

    def identify(self, line: Line) -> tuple[Role, str | None]:
        """The line's role, and its author's name."""
        stated = ROLES.get(line.role or "")
        role, author = (stated, line.author) if stated else self._identify(line)
        if role == "system" and self._last_role == "user":
            if "system" in self._ours:
                role, self._reading.assistant_spoke = "assistant", True
            else:
                self._system_replies += 1
        self._last_role = role
        self._roles[role] += 1
        return role, author

    def _identify(self, line: Line) -> tuple[Role, str | None]:
        if word := role_word(line.role):
            return ROLES.get(word, "assistant"), line.author
        name = line.author or line.role
        if self._ours and self._is_ours(line):
            self._reading.assistant_spoke = True
            return "assistant", name
        if line.is_bot is not None:
            if line.is_bot and not self._settled:
                _remember(self._own_bots, line.author_id or name)
                _remember(self._named_with_id, name if line.author_id not in (None, name) else None)
            ours = line.is_bot and not (self._settled and name)
            return "assistant" if ours else "user", name
        if line.some_bot:
            _remember(self._some_bots, name or line.author_id)
            return "user", name
        if not self._of_platform and (word := role_word(name)):
            if word not in MODELS:
                return ROLES[word], None
            if not self._settled:
                self._models.add(word)
                return "assistant", name
        if not (name or line.author_id or self._settled or self._of_platform):
            raise _unsigned(line)
        _remember(self._unmarked, name or line.author_id)
        return "user", name

    def _is_ours(self, line: Line) -> bool:
        names = [name for name in (line.author, line.handle, line.author_id, line.role) if name]
        names += [name.rpartition("#")[0] for name in names]  # Miku#1234
        return any(name.casefold() in self._ours for name in names)

    def check(self) -> str | None:
        """Raise if the roles that were given out may be wrong. Returns a remark, if any."""
        everyone, replies = self._some_bots | self._unmarked, self._roles["assistant"]
        if self._settled:
            if self._ours and everyone and not (replies or self._may_be_silent):
                raise InvalidInputError(
                    f"No speaker has the name or id given as --assistant. Found: {_list(everyone)}"
                    ". If your bot never speaks here, give --no-assistant."
                )
            return None
        if self._system_replies > max(1, 2 * replies, self._roles["user"] / 2):
            raise InvalidInputError(
                "Most of the user's messages are followed by one with the role 'system'. If those "
                "are your bot's answers, give --assistant system; if not, --no-assistant."
            )
        if self._some_bots:
            raise _which(f"It holds bots that may be other people's: {_list(self._some_bots)}.")
        if len(bots := self._own_bots - self._named_with_id) > 1:
            raise _which(f"Several speakers are marked as bots: {_list(bots)}.")
        if self._of_platform:
            return "All speakers were read as people. If one is your bot, give --assistant NAME."
        if self._unmarked and (self._models or not replies):
            raise _which(f"The speakers include: {_list(self._unmarked | self._models)}.")
        return f"Read as people: {_list(self._unmarked)}." if self._unmarked else None


def _remember(names: set[str], name: str | None) -> None:
    if name and len(names) <= _MAX_LISTED:
        names.add(name)


def _list(names: set[str]) -> str:
    listed = ", ".join(repr(name[:32]) for name in sorted(names)[:_MAX_LISTED])
    return listed + (" and more" if len(names) > _MAX_LISTED else "")


def _unsigned(line: Line) -> InvalidInputError:
    """In a program's log of events, --no-assistant would store its own output as people's words."""
    is_event = "type" in (line.metadata or ()) or _INSIDE_A_LINE.match(line.place)
    otherwise = (
        ". If this is a log of events, save its messages alone first."
        if is_event
        else ", or give --no-assistant if people wrote all of it."
    )
    return InvalidInputError(
        "Nothing says who wrote this. Name the field with --field role=NAME or --field "
        f"author=NAME{otherwise}"
    )


def _which(finding: str) -> InvalidInputError:
    return InvalidInputError(
        f"Which speaker is your bot? {finding} Give --assistant NAME, or --no-assistant if none is."
    )
