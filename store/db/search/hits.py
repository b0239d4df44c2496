"""Reading the messages that a search has found."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from sqlalchemy import Connection, or_

from store.batching import in_batches
from store.db.rows import MESSAGES, channels, messages, to_message
from store.search.ranking import Place
from store.values import Message

_PLACES_PER_QUERY = 200

_WITH_CHANNEL = MESSAGES.add_columns(
    channels.c.id.label("channel_id"), channels.c.key.label("channel")
).join(channels, channels.c.id == messages.c.channel_id)
_VISIBLE = _WITH_CHANNEL.where(messages.c.seq > channels.c.reset_seq, messages.c.rewound.is_(None))


def load(
    conn: Connection, places: Sequence[Place], *, only_visible: bool = False
) -> dict[Place, Message]:
    """The messages at these places, in the same order. Their attachments are not read."""
    query, found = _VISIBLE if only_visible else _WITH_CHANNEL, {}
    for batch in in_batches(sorted(places), _PLACES_PER_QUERY):
        wanted = [
            (messages.c.channel_id == id) & messages.c.seq.in_([seq for _, seq in inside])
            for id, inside in groupby(batch, itemgetter(0))
        ]
        for row in conn.execute(query.where(or_(*wanted))).all():
            found[row.channel_id, row.seq] = to_message(row.channel, row)
    return {place: found[place] for place in places if place in found}
