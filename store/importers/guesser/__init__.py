"""Home-made data, whose meaning is told from its names and values, or else asked for.

`trees` finds the conversations, `records` and `tuples` say what each item holds, `fields` reads a
record's values, and `ambiguity` watches for signs of a wrong guess.
"""

from store.importers.guesser.containers import is_chat_row, lines_of
from store.importers.guesser.records import Records

__all__ = ["Records", "is_chat_row", "lines_of"]
