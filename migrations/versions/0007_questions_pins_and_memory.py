"""Whom a reply answers, pinned messages, and what each model call was shown"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from types import SimpleNamespace
from typing import Any

import sqlalchemy as sa
from alembic import context, op

revision = "0007"
down_revision = "0006"

CALL_DETAILS = {
    "estimated": sa.Boolean,
    "question_seq": sa.BigInteger,
    "first_seq": sa.BigInteger,
    "dropped": sa.BigInteger,
    "context_tokens": sa.BigInteger,
    "system_digest": sa.Text,
    "token_ratio": sa.Double,
    "summary_seq": sa.BigInteger,
    "start_seq": sa.BigInteger,
    "earlier_seqs": sa.Text,
}


def upgrade() -> None:
    add_questions()
    add_whose()
    add_pins()
    add_erasures()
    add_versions()
    index_user_messages()
    add_call_details()
    add_guilds_of_calls()
    add_index_of_detached_calls()
    link_old_replies()
    add_facts()
    add_vectors()
    expect_search_version(2)
    extend_views()
    stop_older_releases()


def downgrade() -> None:
    rename_channel_column("terms_version", "index_version")
    restore_views()
    expect_search_version(1)
    drop_vectors()
    drop_facts()
    op.drop_index("history_turns_detached", "history_turns")
    drop_guilds_of_calls()
    drop_call_details()
    op.drop_index("history_messages_user", "history_messages")
    drop_versions()
    drop_erasures()
    drop_pins()
    drop_whose()
    drop_questions()


def add_questions() -> None:
    op.add_column("history_messages", sa.Column("question_seq", sa.BigInteger()))


def drop_questions() -> None:
    op.drop_column("history_messages", "question_seq")


def add_whose() -> None:
    """What `forget` needs to find a person's answers and titles once their source is gone."""
    op.add_column("history_messages", sa.Column("asker_id", sa.Text()))
    op.add_column("history_channels", sa.Column("title_from", sa.Text()))
    op.add_column("history_channels", sa.Column("metadata_from", sa.Text()))
    for name, columns, condition in (
        ("question", ["channel_id", "question_seq"], sa.text("question_seq IS NOT NULL")),
        ("asker", ["asker_id", "channel_id", "seq"], sa.text("asker_id IS NOT NULL")),
    ):
        op.create_index(
            f"history_messages_by_{name}",
            "history_messages",
            columns,
            sqlite_where=condition,
            postgresql_where=condition,
        )


def drop_whose() -> None:
    op.drop_index("history_messages_by_asker", "history_messages")
    op.drop_index("history_messages_by_question", "history_messages")
    op.drop_column("history_channels", "metadata_from")
    op.drop_column("history_channels", "title_from")
    op.drop_column("history_messages", "asker_id")


def add_erasures() -> None:
    op.create_table(
        "history_erasures",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("channel_id", sa.BigInteger(), nullable=False),
        sa.Column("last_seq", sa.BigInteger(), nullable=False),
        sa.Column("question_seq", sa.BigInteger()),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("noted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("late_seq", sa.BigInteger(), nullable=False),
        sa.Column("open_calls", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="history_erasures_pkey"),
    )


def drop_erasures() -> None:
    op.drop_table("history_erasures")


def add_versions() -> None:
    version = sa.Column("version", sa.BigInteger(), server_default="0", nullable=False)
    op.add_column("history_channels", version)


def drop_versions() -> None:
    if op.get_context().dialect.name == "postgresql":
        op.execute("DROP FUNCTION IF EXISTS history_append")
    op.drop_column("history_channels", "version")


def stop_older_releases() -> None:
    """A process of the last release may still be running. It would store replies that answer
    nobody, and its erasures would miss the new tables. It reads this column before it changes any
    channel, so with another name it gets an error instead."""
    rename_channel_column("index_version", "terms_version")


def rename_channel_column(old: str, new: str) -> None:
    op.execute(f"ALTER TABLE history_channels RENAME COLUMN {old} TO {new}")


def add_pins() -> None:
    op.add_column("history_messages", sa.Column("pinned", sa.Boolean()))
    is_pinned = sa.text("pinned IS NOT NULL")
    op.create_index(
        "history_messages_pinned",
        "history_messages",
        ["channel_id", "seq"],
        sqlite_where=is_pinned,
        postgresql_where=is_pinned,
    )


def drop_pins() -> None:
    op.drop_index("history_messages_pinned", "history_messages")
    op.drop_column("history_messages", "pinned")


def index_user_messages() -> None:
    """So that a context finds a person's latest words behind a tool run of any length."""
    is_user = sa.text("role = 'user'")
    op.create_index(
        "history_messages_user",
        "history_messages",
        ["channel_id", "seq"],
        sqlite_where=is_user,
        postgresql_where=is_user,
    )


def add_call_details() -> None:
    for name, kind in CALL_DETAILS.items():
        op.add_column("history_turns", sa.Column(name, kind()))


def drop_call_details() -> None:
    for name in CALL_DETAILS:
        op.drop_column("history_turns", name)


def add_guilds_of_calls() -> None:
    op.add_column("history_turns", sa.Column("guild_id", sa.Text()))
    has_guild = sa.text("guild_id IS NOT NULL")
    op.create_index(
        "history_turns_by_guild",
        "history_turns",
        ["guild_id", "channel_id"],
        sqlite_where=has_guild,
        postgresql_where=has_guild,
    )


def drop_guilds_of_calls() -> None:
    op.drop_index("history_turns_by_guild", "history_turns")
    op.drop_column("history_turns", "guild_id")


def add_index_of_detached_calls() -> None:
    has_no_message = sa.text("seq IS NULL")
    op.create_index(
        "history_turns_detached",
        "history_turns",
        ["bot"],
        sqlite_where=has_no_message,
        postgresql_where=has_no_message,
    )


def add_facts() -> None:
    op.create_table(
        "history_person_facts",
        sa.Column("bot", sa.Text(), nullable=False),
        sa.Column("author_id", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("everywhere", sa.Boolean(), nullable=False),
        sa.Column("source_channel_id", sa.BigInteger()),
        sa.Column("source_seq", sa.BigInteger()),
        sa.Column("stored_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("bot", "author_id", "key", name="history_person_facts_pkey"),
    )
    op.create_index(
        "history_person_facts_by_source",
        "history_person_facts",
        ["source_channel_id", "source_seq"],
    )
    op.execute("""
        CREATE VIEW history_facts AS
        SELECT f.bot, f.author_id, f.key, f.text, f.everywhere,
               k.key AS channel, f.source_seq AS seq, f.stored_at
        FROM history_person_facts AS f
        LEFT JOIN history_keys AS k ON k.id = f.source_channel_id
    """)


def drop_facts() -> None:
    op.execute("DROP VIEW history_facts")
    op.drop_table("history_person_facts")


def add_vectors() -> None:
    op.create_table(
        "history_embedders",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("sample", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="history_embedders_pkey"),
    )
    op.create_table(
        "history_vectors",
        sa.Column("channel_id", sa.BigInteger(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("embedder_id", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.BigInteger()),
        sa.Column("sketch", sa.LargeBinary()),
        sa.Column("vector", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("channel_id", "seq", "embedder_id", name="history_vectors_pkey"),
        sa.ForeignKeyConstraint(
            ["channel_id", "seq"],
            ["history_messages.channel_id", "history_messages.seq"],
            name="history_vectors_channel_id_fkey",
            ondelete="CASCADE",
        ),
    )
    op.create_index(
        "history_vectors_sketches",
        "history_vectors",
        ["channel_id", "embedder_id", "seq", "sketch"],
    )
    op.create_index("history_vectors_by_digest", "history_vectors", ["digest", "embedder_id"])


def drop_vectors() -> None:
    op.drop_table("history_vectors")
    op.drop_table("history_embedders")


def expect_search_version(version: int) -> None:
    """Channels that were indexed by another version are indexed anew at their next search."""
    behind = sa.text(f"last_seq > 0 AND (indexed_seq < last_seq OR index_version <> {version})")
    op.drop_index("history_channels_unindexed", "history_channels")
    op.create_index(
        "history_channels_unindexed",
        "history_channels",
        ["bot"],
        sqlite_where=behind,
        postgresql_where=behind,
    )


PERSON = """CASE WHEN m.role = 'user'
    THEN COALESCE(m.author_id, m.author, c.owner_id, CASE WHEN c.is_dm THEN c.key END) END"""
NAMED_ONLY = "role = 'user' AND author_id IS NULL AND author IS NOT NULL"


def views() -> dict[str, str]:
    """New columns come last, so that PostgreSQL can replace a view and keep its grants."""
    earlier = context.script.get_revision("0005").module
    if earlier.is_sqlite():
        days = "julianday(r.sent_at) - julianday(m.sent_at)"
        milliseconds = f"ROUND(({days}) * 86400000)"
    else:
        milliseconds = "ROUND(EXTRACT(EPOCH FROM r.sent_at - m.sent_at) * 1000)"
    return {
        "history_log": f"""
            SELECT c.bot, c.guild_id, c.key AS channel, COALESCE(c.is_dm, FALSE) AS is_dm,
                   m.seq, m.role, m.author_id, m.author, {PERSON} AS person,
                   m.text, m.tokens, m.message_id, m.reply_to, m.sent_at, m.edited_at, m.day,
                   m.stop_reason, {earlier.as_json("m.metadata")} AS metadata,
                   (m.rewound IS NOT NULL OR m.seq <= c.reset_seq) AS hidden,
                   m.question_seq, COALESCE(m.pinned, FALSE) AS pinned
            FROM history_messages m
            JOIN history_channels c ON c.id = m.channel_id
        """,
        # The question is looked up only for a call that answered someone without an id.
        "history_usage": f"""
            SELECT t.bot, COALESCE(c.guild_id, t.guild_id) AS guild_id, c.key AS channel,
                   t.seq, t.author_id,
                   t.provider, t.model, t.label,
                   t.input_tokens, t.cache_read_tokens, t.cache_write_tokens,
                   t.output_tokens, t.reasoning_tokens,
                   t.cost_usd, t.latency_ms, t.called_at, t.day, t.stop_reason, t.response_id,
                   t.question_seq, t.first_seq, t.dropped, t.context_tokens, t.system_digest,
                   COALESCE(t.estimated, FALSE) AS estimated,
                   COALESCE(t.author_id, (
                       SELECT {PERSON} FROM history_messages m
                       WHERE m.channel_id = t.channel_id AND m.seq = t.question_seq
                   )) AS person
            FROM history_turns t
            LEFT JOIN history_channels c ON c.id = t.channel_id
        """,
        # Results that share a message share its tokens by their length. A call and a result
        # with the same time were stored together, so the tool's duration is unknown.
        "history_tools": f"""
            SELECT c.bot, c.guild_id, c.key AS channel, t.seq, t.name, t.status, m.day,
                   t.call_id, {earlier.as_json("t.arguments")} AS arguments,
                   COALESCE(t.result, r.text) AS result,
                   COALESCE(r.tokens * LENGTH(t.result) / NULLIF(LENGTH(r.text), 0), r.tokens)
                       AS result_tokens,
                   CASE WHEN r.sent_at > m.sent_at THEN CAST({milliseconds} AS BIGINT) END
                       AS duration_ms
            FROM history_tool_calls t
            JOIN history_channels c ON c.id = t.channel_id
            JOIN history_messages m ON m.channel_id = t.channel_id AND m.seq = t.seq
            LEFT JOIN history_messages r ON r.channel_id = t.channel_id AND r.seq = t.result_seq
        """,
        "history_daily": earlier.views()["history_daily"].replace(earlier.PERSON, PERSON),
    }


def extend_views() -> None:
    named_only = sa.text(NAMED_ONLY)
    op.create_index(
        *("history_messages_by_author_name", "history_messages", ["author", "channel_id"]),
        sqlite_where=named_only,
        postgresql_where=named_only,
    )
    is_sqlite = op.get_context().dialect.name == "sqlite"
    for name, query in views().items():
        if is_sqlite:
            op.execute(f"DROP VIEW IF EXISTS {name}")
        op.execute(f"CREATE {'' if is_sqlite else 'OR REPLACE '}VIEW {name} AS {query.strip()}")


def restore_views() -> None:
    earlier = context.script.get_revision("0005").module.views()
    for name in views():
        op.execute(f"DROP VIEW {name}")
        op.execute(f"CREATE VIEW {name} AS {earlier[name].strip()}")
    op.drop_index("history_messages_by_author_name", "history_messages")


def link_old_replies() -> None:
    conn, channel_id, linker = op.get_bind(), None, OldLinker()
    for page, results in pages_of_messages():
        links = []
        for row in page:
            if row.channel_id != channel_id:
                channel_id, linker = row.channel_id, OldLinker()
            if question := linker.link(row, results.get((row.channel_id, row.seq))):
                links.append((question, channel_id, row.seq))
        if links and conn.dialect.name == "postgresql":
            questions, channels, seqs = map(list, zip(*links, strict=True))
            arrays = {"channels": channels, "seqs": seqs, "questions": questions}
            conn.execute(LINK_MANY, arrays | {"first": channels[0], "last": channels[-1]})
        elif links:
            conn.exec_driver_sql(LINK_ONE, links)
    op.execute(LINK_TURNS)
    op.execute(NAME_ASKERS)


PAGE_OF_MESSAGES = sa.text("""
    SELECT channel_id, seq, role, message_id, reply_to, sent_at, after_seq, rewound,
           blocks IS NOT NULL AS has_blocks, author_id, (
               SELECT author_id FROM history_turns AS t
               WHERE t.channel_id = m.channel_id AND t.seq = m.seq
           ) AS payer_id
    FROM history_messages AS m WHERE (channel_id, seq) > (:channel_id, :seq)
    ORDER BY channel_id, seq LIMIT 10000
""")
CALLS_OF_PAGE = sa.text("""
    SELECT channel_id, seq, result_seq FROM history_tool_calls
    WHERE (channel_id, seq) > (:channel_id, :seq) AND (channel_id, seq) <= (:last_id, :last_seq)
""")
LINK_ONE = "UPDATE history_messages SET question_seq = ? WHERE channel_id = ? AND seq = ?"
LINK_MANY = sa.text("""
    UPDATE history_messages SET question_seq = link.question
    FROM unnest(CAST(:channels AS bigint[]), CAST(:seqs AS bigint[]), CAST(:questions AS bigint[]))
        AS link (channel, place, question)
    WHERE channel_id = link.channel AND seq = link.place AND channel_id BETWEEN :first AND :last
""")
LINK_TURNS = """
    UPDATE history_turns SET question_seq = reply.question_seq FROM history_messages AS reply
    WHERE reply.channel_id = history_turns.channel_id AND reply.seq = history_turns.seq
        AND reply.question_seq IS NOT NULL
"""
# The author of a deleted question is whoever paid for an answer to it, or else the one person whose
# lines were removed from that channel.
NAME_ASKERS = """
    UPDATE history_messages AS m SET asker_id = COALESCE(
        (SELECT MIN(t.author_id) FROM history_messages AS answer JOIN history_turns AS t
             ON t.channel_id = answer.channel_id AND t.seq = answer.seq
         WHERE answer.channel_id = m.channel_id AND answer.question_seq = m.question_seq),
        (SELECT NULLIF(past_author_id, '') FROM history_channels WHERE id = m.channel_id)
    )
    WHERE question_seq IS NOT NULL AND NOT EXISTS (
        SELECT 1 FROM history_messages AS q
        WHERE q.channel_id = m.channel_id AND q.seq = m.question_seq
    )
"""


def pages_of_messages() -> Iterator[tuple[Any, dict[tuple[int, int], list[int | None]]]]:
    """Each page comes with the seqs of its calls' results, by the message that made the calls."""
    conn, after = op.get_bind(), {"channel_id": 0, "seq": 0}
    while page := conn.execute(PAGE_OF_MESSAGES, after).all():
        last, results = page[-1], dict[tuple[int, int], list[int | None]]()
        span = after | {"last_id": last.channel_id, "last_seq": last.seq}
        for channel_id, seq, result_seq in conn.execute(CALLS_OF_PAGE, span):
            results.setdefault((channel_id, seq), []).append(result_seq)
        yield page, results
        after = {"channel_id": last.channel_id, "seq": last.seq}


@dataclass
class OldExchange:
    """`store.questions.Exchange` as it was when this was written, with seqs for questions."""

    asked: int | None = None
    open: int | None = None
    waiting: int | None = None
    is_running: bool = False
    bots_last: Any = None  # a row
    answered: int | None = None

    def follow(self, row: Any, answered: int | None, has_calls: bool) -> None:
        if row.role == "user":
            if self.is_running and not self.was_given_up(row.sent_at):
                self.asked = self.waiting = row.seq
            else:
                self.asked = self.waiting = self.open = row.seq
                self.is_running = False
        elif row.role != "system":
            self.bots_last, self.answered = row, answered
            self.is_running = has_calls or row.role == "tool"
            self.open = answered if self.is_running else None
            self.waiting = self.asked if answered and (self.asked or 0) > answered else None

    def was_given_up(self, now: Any) -> bool:
        if not (now and self.bots_last.sent_at):
            return False
        start, end = (datetime.fromisoformat(str(at)) for at in (self.bots_last.sent_at, now))
        return end - start > timedelta(minutes=10)

    def for_message(self, row: Any) -> int | None:
        last = self.bots_last
        follows = last and last.seq > (self.asked or 0) and last.sent_at == row.sent_at
        return self.answered if follows and row.has_blocks else self.open

    def for_context(self) -> int | None:
        has_result = self.is_running and self.bots_last.role == "tool"
        return self.open if has_result else self.waiting or self.open


class OldLinker:
    """`store.questions.LogLinker` as it was when this was written."""

    def __init__(self) -> None:
        self.visible, self.all = OldExchange(), OldExchange()
        self.known: OrderedDict[tuple[str, Any], int | None] = OrderedDict()
        self.last_seq, self.last_author = 0, None

    def link(self, row: Any, results: list[int | None] | None) -> int | None:
        if row.role == "assistant" and row.seq > self.last_seq + 1:
            self.follow_gap(row)
        self.last_seq = row.seq
        if row.role == "user":
            self.last_author = row.author_id
        answered = self.answered(row) if row.role in ("assistant", "tool") else None
        for exchange in [self.all] if row.rewound else [self.all, self.visible]:
            exchange.follow(row, answered, bool(results))
        self.known["context", row.seq] = self.visible.for_context()
        if row.message_id:
            self.known["message", row.message_id] = row.seq if row.role == "user" else answered
        self.known.update({("result", seq): answered for seq in results or ()})
        while len(self.known) > 10_000:
            self.known.popitem(last=False)
        return answered

    def follow_gap(self, reply: Any) -> None:
        """The gap was this reply's question, unless the reply can answer one that is still here."""
        has_no_question = self.visible.open is None and not reply.rewound
        if has_no_question or reply.payer_id not in (None, self.last_author):
            deleted = SimpleNamespace(role="user", seq=reply.seq - 1, sent_at=reply.sent_at)
            for exchange in (self.all, self.visible):
                exchange.follow(deleted, None, False)

    def answered(self, row: Any) -> int | None:
        if ("result", row.seq) in self.known:
            return self.known["result", row.seq]
        named = self.known.get(("message", row.reply_to))
        if row.rewound:
            return named or self.all.for_message(row) or self.all.asked
        return named or self.known.get(("context", row.after_seq)) or self.visible.for_message(row)
