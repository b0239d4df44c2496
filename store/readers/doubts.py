"""Signs that a field was taken for what it is not, which show only over many records."""

from typing import Any

from store.errors import InvalidInputError
from store.readers.layouts import Layout
from store.readers.lines import Line
from store.readers.names import ID_DIGITS, ROLES, fold, is_name, is_said, role_word


class Doubts:
    def __init__(self) -> None:
        self._roles: set[str | None] = set()
        self._reply_beside_role: str | None = None
        self._prompts_are_names = True
        self._other_prompt: tuple[str, str] | None = None
        self._session_owners: dict[str, str] = {}

    def see(self, record: dict[Any, Any], layout: Layout, line: Line) -> None:
        """`line` is the record's, before a pair is split."""
        role = ROLES.get(role_word(line.role) or "")
        self._roles.add(role)
        if layout.doubtful and role and fold(str(layout.fields["reply"])) == "reply":
            self._reply_beside_role = layout.fields["reply"]
        if layout.prompt_may_be_name and self._prompts_are_names:
            self._see_prompt(record, layout)
        if layout.channel_is_session and (layout.paired or role == "user"):
            self._see_session(line, layout.fields)

    def check(self) -> None:
        if self._reply_beside_role and "assistant" in self._roles:
            raise InvalidInputError(
                f"The bot has records of its own, yet a user's has a {self._reply_beside_role!r}. "
                "If that quotes an earlier message, give --shape messages; if it is the bot's "
                f"answer, give --field reply={self._reply_beside_role}."
            )
        if self._prompts_are_names and self._other_prompt:
            taken, other = self._other_prompt
            raise InvalidInputError(
                f"The field {taken!r} seems to hold names, not prompts. Say which does, as in "
                f"--field prompt={other} or --field prompt={taken}."
            )

    def _see_prompt(self, record: dict[Any, Any], layout: Layout) -> None:
        taken = layout.fields["prompt"]
        self._prompts_are_names = not is_said(record[taken])
        if is_name(record[taken]) or str(record[taken]).isdigit():
            for name in layout.extra:
                if is_said(record[name]):
                    self._other_prompt = taken, name

    def _see_session(self, line: Line, fields: dict[str, Any]) -> None:
        session, person = line.channel, line.author_id
        if not (session and person and session.isdigit() and len(session) < ID_DIGITS):
            return
        if self._session_owners.setdefault(session, person) != person:
            raise InvalidInputError(
                f"Several people have a session {session}. To keep each person apart, give "
                f"--field channel={fields.get('author_id', 'NAME')}; if they talked together, "
                f"give --field channel={fields['channel']}."
            )
