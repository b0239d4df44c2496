"""The messages' vectors. A foreign key removes each one with its message."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import BigInteger, Connection, bindparam, case, except_, func, select

from store.batching import in_batches
from store.db.engine.statements import Statement, upsert
from store.db.rows import channels, embedders, messages, vectors

_FIRST, _LAST, _LIMIT = (bindparam(name, type_=BigInteger) for name in ("first", "last", "limit"))
_OF_CHANNEL = (vectors.c.channel_id == bindparam("channel")) & (
    vectors.c.embedder_id == bindparam("embedder")
)
_IN_RANGE = _OF_CHANNEL & vectors.c.seq.between(_FIRST, _LAST)
_MESSAGES = select(messages.c.seq).where(
    messages.c.channel_id == bindparam("channel"), messages.c.seq.between(_FIRST, _LAST)
)
_LACKING = Statement(
    except_(_MESSAGES, select(vectors.c.seq).where(_IN_RANGE))
    .order_by(messages.c.seq.desc())
    .limit(_LIMIT)
)
_EXTENT = Statement(select(func.count(), func.max(vectors.c.seq)).where(_IN_RANGE))
_SKETCHES = Statement(
    select(vectors.c.seq, vectors.c.sketch)
    .where(_IN_RANGE, vectors.c.sketch.is_not(None))
    .order_by(vectors.c.seq.desc())
    .limit(_LIMIT)
)
_ONE_COPY = Statement(
    select(vectors.c.vector)
    .where(vectors.c.digest == bindparam("digest"), _OF_CHANNEL)
    .limit(_LIMIT)
)
_INSERT = Statement(
    lambda conn: (
        upsert(conn, vectors)
        .values({column.name: bindparam(column.name) for column in vectors.c})
        .on_conflict_do_nothing()
    )
)
_SEQS_PER_QUERY = 10_000


def samples(conn: Connection) -> dict[int, bytes]:
    """What each known embedder made of one fixed text, by its id."""
    return dict(conn.execute(select(embedders.c.id, embedders.c.sample)).all())


def add_embedder(conn: Connection, id: int, sample: bytes) -> None:
    """Does nothing if another process has just taken the id."""
    conn.execute(upsert(conn, embedders).on_conflict_do_nothing(), {"id": id, "sample": sample})


def visible_seqs(conn: Connection, bot: str, key: str | None) -> list[tuple[str, int, range]]:
    """The key, the id and the seqs since any reset, of one channel or of all the bot's."""
    query = select(*channels.c["key", "id", "reset_seq", "last_seq"]).filter_by(bot=bot)
    found = conn.execute(query if key is None else query.filter_by(key=key))
    return [(key, id, range(reset + 1, last + 1)) for key, id, reset, last in found]


def lacking(
    conn: Connection, embedder_id: int, channel_id: int, seqs: range, limit: int
) -> list[int]:
    """The newest of these messages that have no row here. Only two indexes are read."""
    [(count, last)] = _EXTENT.rows(conn, _values(embedder_id, channel_id, seqs, limit))
    if count and count == last - seqs.start + 1:  # as usual, only the very newest can lack one
        seqs = range(last + 1, seqs.stop)
    return [seq for (seq,) in _LACKING.rows(conn, _values(embedder_id, channel_id, seqs, limit))]


def texts(conn: Connection, channel_id: int, seqs: Sequence[int], length: int) -> dict[int, str]:
    """The start of each message's text. It is empty for a system prompt."""
    text = case((messages.c.role == "system", ""), else_=func.substr(messages.c.text, 1, length))
    query = select(messages.c.seq, text).filter_by(channel_id=channel_id)
    return dict(conn.execute(query.where(messages.c.seq.in_(seqs))).all()) if seqs else {}


def authors(conn: Connection, channel_id: int, seqs: range) -> list[str]:
    query = select(messages.c.author).filter_by(channel_id=channel_id).distinct()
    return list(filter(None, conn.scalars(query.where(messages.c.seq >= seqs.start))))


def by_digest(conn: Connection, embedder_id: int, digests: Collection[int]) -> dict[int, bytes]:
    """The vectors of these texts, from whichever channel has them."""
    query = select(vectors.c.digest, func.min(vectors.c.channel_id)).group_by(vectors.c.digest)
    query = query.filter_by(embedder_id=embedder_id).where(vectors.c.digest.in_(digests))
    found = {}
    for digest, channel_id in conn.execute(query).all():  # a text may have thousands of copies
        values = {"digest": digest, "embedder": embedder_id, "channel": channel_id}
        if vector := _ONE_COPY.scalar(conn, values | {"limit": 1}):
            found[digest] = vector
    return found


def insert(conn: Connection, rows: Sequence[dict[str, Any]]) -> None:
    _INSERT.run_many(conn, rows)


def remove(conn: Connection, channel_id: int, seq: int) -> None:
    conn.execute(vectors.delete().filter_by(channel_id=channel_id, seq=seq))


def sketches(
    conn: Connection, embedder_id: int, channel_id: int, seqs: range
) -> Sequence[Sequence[Any]]:
    """Each seq with its sketch, newest first."""
    return _SKETCHES.rows(conn, _values(embedder_id, channel_id, seqs, len(seqs)))


def load(
    conn: Connection, embedder_id: int, channel_id: int, seqs: Sequence[int]
) -> dict[int, bytes]:
    query = select(vectors.c.seq, vectors.c.vector).where(vectors.c.vector.is_not(None))
    query = query.filter_by(channel_id=channel_id, embedder_id=embedder_id)
    found: dict[int, bytes] = {}
    for some in in_batches(seqs, _SEQS_PER_QUERY):
        found.update(conn.execute(query.where(vectors.c.seq.in_(some))).all())
    return found


def _values(embedder_id: int, channel_id: int, seqs: range, limit: int) -> dict[str, int]:
    bounds = {"first": seqs.start, "last": seqs.stop - 1, "limit": limit}
    return {"embedder": embedder_id, "channel": channel_id, **bounds}
