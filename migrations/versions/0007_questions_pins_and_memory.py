"""Whom a reply answers, pinned messages, and what each model call was shown"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

CALL_DETAILS = {
    "estimated": sa.Boolean,
    "question_seq": sa.BigInteger,
    "first_seq": sa.BigInteger,
    "dropped": sa.BigInteger,
    "context_tokens": sa.BigInteger,
    "system_digest": sa.Text,
}


def upgrade() -> None:
    add_questions()
    add_pins()
    add_call_details()
    add_facts()
    add_vectors()
    expect_search_version(2)


def downgrade() -> None:
    expect_search_version(1)
    drop_vectors()
    drop_facts()
    drop_call_details()
    drop_pins()
    drop_questions()


def add_questions() -> None:
    op.add_column("history_messages", sa.Column("question_seq", sa.BigInteger()))


def drop_questions() -> None:
    op.drop_column("history_messages", "question_seq")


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


def add_call_details() -> None:
    for name, kind in CALL_DETAILS.items():
        op.add_column("history_turns", sa.Column(name, kind()))


def drop_call_details() -> None:
    for name in CALL_DETAILS:
        op.drop_column("history_turns", name)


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
