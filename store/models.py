"""The schema. Migrations build it, and a test holds the two level."""

from collections.abc import Callable
from datetime import UTC, date, datetime
from typing import Any, ClassVar

from sqlalchemy import (
    BigInteger,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from store.errors import StorageError

# SQLite numbers rows by itself only for a key that is spelled INTEGER.
Key = BigInteger().with_variant(Integer, "sqlite")


class UtcTime(TypeDecorator[datetime]):
    """A time that is given, and comes back, in UTC. SQLite keeps it as text without a zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    # Not `process_...`, which add to the dialect's own conversions: those are several times slower.

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any] | None:
        return _time_to_text if dialect.name == "sqlite" else None

    def result_processor(self, dialect: Dialect, coltype: Any) -> Callable[[Any], Any] | None:
        if dialect.name == "sqlite":
            return _time_from_text
        return None if dialect.driver == "asyncpg" else _time_in_utc


def _time_to_text(time: datetime | None) -> str | None:
    return time.isoformat(" ", "microseconds").removesuffix("+00:00") if time else None


def _time_from_text(text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(f"{text}Z") if text else None
    except ValueError:
        raise StorageError("A stored time is damaged. Run: history-store check") from None


def _time_in_utc(time: datetime | None) -> datetime | None:
    return time and time.astimezone(UTC)


def _partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


def _channel_key() -> Any:
    return mapped_column(ForeignKey("history_channels.id", ondelete="CASCADE"), primary_key=True)


class Model(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pkey",
            "fk": "%(table_name)s_%(column_0_name)s_fkey",
        }
    )
    type_annotation_map: ClassVar = {str: Text, int: BigInteger, float: Double, datetime: UtcTime}


class KeyRow(Model):
    """Gives each of a bot's channels its id. On a cluster, this table is not sharded."""

    __tablename__ = "history_keys"
    __table_args__ = (
        UniqueConstraint("bot", "key", name="history_keys_by_key"),
        # The id of an erased channel is never given to another.
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(Key, primary_key=True)
    bot: Mapped[str]
    key: Mapped[str]


class ChannelRow(Model):
    """One conversation of one bot. Whoever changes a channel's messages locks this row first."""

    __tablename__ = "history_channels"
    __table_args__ = (
        Index("history_channels_by_name", "key"),  # for analysts' SQL
        Index("history_channels_by_activity", "bot", "active_at", "id"),
        _partial_index(
            "history_channels_by_owner",
            "bot",
            "owner_id",
            "active_at",
            "id",
            where="owner_id IS NOT NULL",
        ),
        # The channels that a search must index first. The 2 is `terms.VERSION`.
        _partial_index(
            "history_channels_unindexed",
            "bot",
            where="last_seq > 0 AND (indexed_seq < last_seq OR terms_version <> 2)",
        ),
    )

    id: Mapped[int] = mapped_column(Key, primary_key=True, autoincrement=False)
    bot: Mapped[str]
    key: Mapped[str]
    is_dm: Mapped[bool | None]  # NULL: nobody said
    guild_id: Mapped[str | None]
    # These two only rise, whatever is deleted.
    last_seq: Mapped[int] = mapped_column(server_default="0")
    total_tokens: Mapped[int] = mapped_column(server_default="0")
    # Messages up to here are hidden from contexts.
    reset_seq: Mapped[int] = mapped_column(server_default="0")
    # Messages up to here are in the search index, as made by this version of the procedure.
    indexed_seq: Mapped[int] = mapped_column(server_default="0")
    terms_version: Mapped[int] = mapped_column(server_default="0")
    # JSON: where MessageHistory's pruning stands. Numbers only, so erasure can leave it.
    pruning: Mapped[str | None]
    # JSON: how many times our count each model counts here. `context.ratios.TokenRatios` reads it.
    ratios: Mapped[str | None]
    # For a DM: whose line was last removed from it, so that `forget` still knows the DM as theirs.
    past_author_id: Mapped[str | None]
    title: Mapped[str | None]
    owner_id: Mapped[str | None]
    meta: Mapped[str | None] = mapped_column("metadata")  # JSON
    active_at: Mapped[datetime]  # the time of its latest message, or else of its creation
    listed: Mapped[bool | None]  # true once `set_channel` or `fork` made it, and otherwise NULL
    # For a fork: the key of the first channel that it descends from, which may be a person's id.
    origin_key: Mapped[str | None]
    # `last_seq` at the latest `rewind`. While it is NULL, a new reply need not look for one.
    rewound_seq: Mapped[int | None]
    # Changes with every write and every lock, so that a writer can tell that its view is stale.
    version: Mapped[int] = mapped_column(server_default="0")
    # For a fork: from whose channel it has its title, and its metadata. NULL once replaced.
    title_from: Mapped[str | None]
    metadata_from: Mapped[str | None]


class MessageRow(Model):
    __tablename__ = "history_messages"
    __table_args__ = (
        Index("history_messages_by_day", "day", "channel_id"),
        _partial_index(
            "history_messages_by_author",
            "author_id",
            "channel_id",
            "seq",
            "sent_at",  # so that a spending cap reads none of a person's older rows
            where="author_id IS NOT NULL",
        ),
        _partial_index(  # finds the people who were stored with a name and no id
            "history_messages_by_author_name",
            "author",
            "channel_id",
            where="role = 'user' AND author_id IS NULL AND author IS NOT NULL",
        ),
        _partial_index("history_messages_system", "channel_id", "seq", where="role = 'system'"),
        _partial_index("history_messages_user", "channel_id", "seq", where="role = 'user'"),
        _partial_index(
            "history_messages_rewound", "channel_id", "seq", where="rewound IS NOT NULL"
        ),
        _partial_index("history_messages_pinned", "channel_id", "seq", where="pinned IS NOT NULL"),
        _partial_index(
            "history_messages_by_question",
            "channel_id",
            "question_seq",
            where="question_seq IS NOT NULL",
        ),
        _partial_index(
            "history_messages_by_asker",
            "asker_id",
            "channel_id",
            "seq",
            where="asker_id IS NOT NULL",
        ),
    )

    channel_id: Mapped[int] = _channel_key()
    seq: Mapped[int] = mapped_column(primary_key=True)
    role: Mapped[str]
    author_id: Mapped[str | None]
    author: Mapped[str | None]
    message_id: Mapped[str | None]  # the first of its platform ids
    reply_to: Mapped[str | None]
    sent_at: Mapped[datetime | None]  # NULL: imported without a time
    day: Mapped[date | None]  # of sent_at, in UTC
    stored_at: Mapped[datetime]
    edited_at: Mapped[datetime | None]
    tokens: Mapped[int]
    tokens_estimated: Mapped[bool]
    # The channel's total of `sizes.short_tokens` with this message. It spaces windows' starts.
    running_tokens: Mapped[int]
    # For a reply: the last message that it saw, and a digest of the request that it answered.
    after_seq: Mapped[int | None]
    fingerprint: Mapped[str | None]
    format: Mapped[str | None]  # the wire format of `blocks`
    # The long columns come last, so that SQLite need not read past them.
    text: Mapped[str]
    # JSON in text columns, because jsonb would reorder keys and rewrite numbers.
    blocks: Mapped[str | None]  # NULL: nothing but the text
    meta: Mapped[str | None] = mapped_column("metadata")
    stop_reason: Mapped[str | None]
    response_id: Mapped[str | None]
    rewound: Mapped[bool | None]  # true once `rewind` has hidden it, and otherwise NULL
    # For a reply or a tool result: the user's message that it answers, which may be deleted by now.
    question_seq: Mapped[int | None]  # NULL: it answers nobody
    asker_id: Mapped[str | None]  # who asked it. NULL while the question is here to tell.
    pinned: Mapped[bool | None]  # true while it is pinned, and otherwise NULL


class MessageIdRow(Model):
    """A platform id that was seen. It outlives its message, so a redelivery stays out."""

    __tablename__ = "history_message_ids"
    __table_args__ = ({"sqlite_with_rowid": False},)

    channel_id: Mapped[int] = _channel_key()
    message_id: Mapped[str] = mapped_column(primary_key=True)
    seq: Mapped[int | None]  # NULL: deleted before it arrived


class MediaRow(Model):
    """An image or a file. The blocks of its messages hold a reference to it."""

    __tablename__ = "history_media"

    channel_id: Mapped[int] = _channel_key()
    digest: Mapped[str] = mapped_column(primary_key=True)  # the SHA-256 of `data`, in hex
    data: Mapped[bytes]


class MessageMediaRow(Model):
    """A message has this image or file. One that no message has any more is erased."""

    __tablename__ = "history_message_media"
    __table_args__ = (
        ForeignKeyConstraint(
            ["channel_id", "seq"],
            ["history_messages.channel_id", "history_messages.seq"],
            ondelete="CASCADE",
        ),
        Index("history_media_uses", "channel_id", "digest"),
    )

    channel_id: Mapped[int] = mapped_column(primary_key=True)
    seq: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True)


class ToolCallRow(Model):
    """A tool call, drawn from its message's blocks so that SQL need not decode them."""

    __tablename__ = "history_tool_calls"
    __table_args__ = (
        ForeignKeyConstraint(
            ["channel_id", "seq"],
            ["history_messages.channel_id", "history_messages.seq"],
            ondelete="CASCADE",
        ),
        _partial_index(
            "history_tool_calls_open", "channel_id", "call_id", where="status = 'unanswered'"
        ),
    )

    channel_id: Mapped[int] = mapped_column(primary_key=True)
    seq: Mapped[int] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    call_id: Mapped[str]
    name: Mapped[str]
    status: Mapped[str]  # ok, error or unanswered
    arguments: Mapped[str | None]  # a JSON object
    result_seq: Mapped[int | None]  # the message that answers it
    result: Mapped[str | None]  # NULL: the whole text of that message


class TurnRow(Model):
    """One model call. It outlives its message, its channel and the person that it answered."""

    __tablename__ = "history_turns"
    __table_args__ = (
        Index("history_turns_by_message", "channel_id", "seq", unique=True),
        Index("history_turns_by_day", "day", "channel_id"),
        # Finds a bot that has model calls and no channel left.
        _partial_index("history_turns_detached", "bot", where="seq IS NULL"),
        _partial_index(
            "history_turns_by_guild", "guild_id", "channel_id", where="guild_id IS NOT NULL"
        ),
        _partial_index(
            "history_turns_by_author", "author_id", "called_at", where="author_id IS NOT NULL"
        ),
    )

    # No foreign key: once the channel is erased, this matches no row.
    channel_id: Mapped[int] = mapped_column(Key, primary_key=True)
    id: Mapped[int] = mapped_column(Key, primary_key=True)  # later calls have higher ones
    bot: Mapped[str]
    seq: Mapped[int | None]  # NULL: the call left no message
    author_id: Mapped[str | None]  # who was answered
    provider: Mapped[str | None]
    model: Mapped[str | None]
    label: Mapped[str | None]
    # NULL in any of these means unknown.
    input_tokens: Mapped[int | None]  # cached ones included
    cache_read_tokens: Mapped[int | None]
    cache_write_tokens: Mapped[int | None]
    output_tokens: Mapped[int | None]
    reasoning_tokens: Mapped[int | None]
    cost_usd: Mapped[float | None]
    latency_ms: Mapped[int | None]
    called_at: Mapped[datetime]
    day: Mapped[date]
    raw_usage: Mapped[str | None]  # JSON, as the provider reported it
    stop_reason: Mapped[str | None]
    response_id: Mapped[str | None]
    # The platform id of a reply that is deleted, so that storing it again counts no second call.
    message_id: Mapped[str | None]
    estimated: Mapped[bool | None]  # true if the counts are ours, since the provider gave none
    question_seq: Mapped[int | None]  # as its message has it
    # These describe the reply's context, and are NULL if it was stored without one.
    first_seq: Mapped[int | None]  # the first message shown
    dropped: Mapped[int | None]  # how many messages were left out
    context_tokens: Mapped[int | None]
    system_digest: Mapped[str | None]  # a short hash of the system prompt
    guild_id: Mapped[str | None]  # NULL until its channel is gone, and can no longer tell
    # With these, regenerating the reply sends the same request.
    token_ratio: Mapped[float | None]
    summary_seq: Mapped[int | None]  # the `last_seq` of the summary shown. NULL: none was.
    start_seq: Mapped[int | None]  # every visible message from here on was shown
    earlier_seqs: Mapped[str | None]  # and so were these, such as pins: "3,17". NULL: none were.


class AskerRow(Model):
    """Who asked a question that `delete` or `delete_channel` has just removed.

    A reply that was still on its way is counted for that person, unless they are forgotten first.
    """

    __tablename__ = "history_askers"

    channel_id: Mapped[int] = mapped_column(primary_key=True)
    seq: Mapped[int] = mapped_column(primary_key=True)
    bot: Mapped[str]
    author_id: Mapped[str]  # empty if the question named nobody
    deleted_at: Mapped[datetime]


class ErasureRow(Model):
    """A channel in which something was erased lately, so a result or a reply may still be coming.

    The row holds no text and names nobody. It is ignored after a few hours, and then deleted.
    """

    __tablename__ = "history_erasures"

    digest: Mapped[str] = mapped_column(primary_key=True)  # of the bot and the channel's key
    channel_id: Mapped[int]  # the channel may be gone
    last_seq: Mapped[int]  # the channel's, at the erasure
    question_seq: Mapped[int | None]  # the erased question that the bot was working on
    stage: Mapped[str]  # how far that has got: question, call, result, or the last reply
    noted_at: Mapped[datetime]  # of the erasure, or of the latest message that came late
    late_seq: Mapped[int]  # how far the channel under this key had got when that message came
    open_calls: Mapped[str]  # JSON: the seq of each erased, unanswered call, by its id's hash


class RatioRow(Model):
    """How many times our count a model counts, for channels with no ratios of their own yet."""

    __tablename__ = "history_ratios"

    bot: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int] = mapped_column(primary_key=True)  # a power of two
    ratio: Mapped[float]


class SummaryRow(Model):
    """A channel's running summary of the messages from `first_seq` to `last_seq`."""

    __tablename__ = "history_summaries"

    channel_id: Mapped[int] = _channel_key()
    last_seq: Mapped[int] = mapped_column(primary_key=True)
    first_seq: Mapped[int]
    text: Mapped[str]
    tokens: Mapped[int]
    stored_at: Mapped[datetime]


class ImportRow(Model):
    """The messages from `first_seq` to `last_seq` came from an import. All others are live."""

    __tablename__ = "history_imports"

    channel_id: Mapped[int] = _channel_key()
    last_seq: Mapped[int] = mapped_column(primary_key=True)
    first_seq: Mapped[int]
    # Of the whole conversation as it was read, so that a second import undoes no edit or delete.
    digest: Mapped[str]


class PreferenceRow(Model):
    """One person's wish for more or less context. NULL: no wish."""

    __tablename__ = "history_preferences"

    bot: Mapped[str] = mapped_column(primary_key=True)
    author_id: Mapped[str] = mapped_column(primary_key=True)
    max_messages: Mapped[int | None]
    max_tokens: Mapped[int | None]


class FactRow(Model):
    """Something that the bot knows about a person.

    A context reads these by person, so a cluster keeps them on its coordinator, where no foreign
    key can reach a message. `db.memory.facts` removes a fact with its source instead.
    """

    __tablename__ = "history_person_facts"
    __table_args__ = (Index("history_person_facts_by_source", "source_channel_id", "source_seq"),)

    bot: Mapped[str] = mapped_column(primary_key=True)
    author_id: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    everywhere: Mapped[bool]  # false: only in the person's own channels, and in the source's
    # The message that it was learnt from. NULL: none was given.
    source_channel_id: Mapped[int | None]
    source_seq: Mapped[int | None]
    stored_at: Mapped[datetime]
    text: Mapped[str]


class EmbedderRow(Model):
    """An embedding model. A function has no name to trust, so its output tells it from others."""

    __tablename__ = "history_embedders"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    sample: Mapped[bytes]  # its vector for one fixed text


class VectorRow(Model):
    """A message's embedding, as `search.vectors` packs it. NULL: it has no text to embed."""

    __tablename__ = "history_vectors"
    __table_args__ = (
        ForeignKeyConstraint(
            ["channel_id", "seq"],
            ["history_messages.channel_id", "history_messages.seq"],
            ondelete="CASCADE",
        ),
        Index("history_vectors_sketches", "channel_id", "embedder_id", "seq", "sketch"),
        Index("history_vectors_by_digest", "digest", "embedder_id"),
    )

    channel_id: Mapped[int] = mapped_column(primary_key=True)
    seq: Mapped[int] = mapped_column(primary_key=True)
    embedder_id: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[int | None]  # of the text, so that a copy of it is not embedded again
    sketch: Mapped[bytes | None]
    vector: Mapped[bytes | None]


class RewriteRow(Model):
    """At most one row, on SQLite. It is there while the file may hold traces of removed text."""

    __tablename__ = "history_rewrites"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    owed: Mapped[int]  # rises with each removal, so that one made during a rewrite stays owed
