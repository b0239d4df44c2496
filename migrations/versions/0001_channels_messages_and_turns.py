"""Channels, messages and turns"""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "history_channels",
        sa.Column("id", KEY, nullable=False),
        sa.Column("bot", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("is_dm", sa.Boolean()),
        sa.Column("guild_id", sa.Text()),
        sa.Column("last_seq", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("running_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("reset_seq", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("indexed_seq", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("index_version", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("pruning", sa.Text()),
        sa.Column("past_author_id", sa.Text()),
        sa.PrimaryKeyConstraint("id", name=op.f("history_channels_pkey")),
        sa.UniqueConstraint("bot", "key", name="history_channels_by_key"),
        sqlite_autoincrement=True,
    )
    op.create_index("history_channels_by_name", "history_channels", ["key"])
    op.create_table(
        "history_preferences",
        sa.Column("bot", sa.Text(), nullable=False),
        sa.Column("author_id", sa.Text(), nullable=False),
        sa.Column("max_messages", sa.BigInteger()),
        sa.Column("max_tokens", sa.BigInteger()),
        sa.PrimaryKeyConstraint("bot", "author_id", name=op.f("history_preferences_pkey")),
    )
    op.create_table(
        "history_ratios",
        sa.Column("bot", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("ratio", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("bot", "model", "size", name=op.f("history_ratios_pkey")),
    )
    op.create_table(
        "history_message_ids",
        sa.Column("channel_id", KEY, nullable=False),
        sa.Column("message_id", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger()),
        sa.ForeignKeyConstraint(
            ["channel_id"],
            ["history_channels.id"],
            name=op.f("history_message_ids_channel_id_fkey"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("channel_id", "message_id", name=op.f("history_message_ids_pkey")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "history_messages",
        sa.Column("channel_id", KEY, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("author_id", sa.Text()),
        sa.Column("author", sa.Text()),
        sa.Column("message_id", sa.Text()),
        sa.Column("reply_to", sa.Text()),
        sa.Column("sent_at", TIME),
        sa.Column("day", sa.Date()),
        sa.Column("stored_at", TIME, nullable=False),
        sa.Column("edited_at", TIME),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("tokens_estimated", sa.Boolean(), nullable=False),
        sa.Column("running_tokens", sa.BigInteger(), nullable=False),
        sa.Column("after_seq", sa.BigInteger()),
        sa.Column("fingerprint", sa.Text()),
        sa.Column("format", sa.Text()),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("blocks", sa.Text()),
        sa.Column("metadata", sa.Text()),
        sa.ForeignKeyConstraint(
            ["channel_id"],
            ["history_channels.id"],
            name=op.f("history_messages_channel_id_fkey"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("channel_id", "seq", name=op.f("history_messages_pkey")),
    )
    op.create_index(
        "history_messages_by_author",
        "history_messages",
        ["author_id", "channel_id", "seq"],
        sqlite_where=sa.text("author_id IS NOT NULL"),
        postgresql_where=sa.text("author_id IS NOT NULL"),
    )
    op.create_index("history_messages_by_day", "history_messages", ["day"])
    op.create_index(
        "history_messages_system",
        "history_messages",
        ["channel_id", "seq"],
        sqlite_where=sa.text("role = 'system'"),
        postgresql_where=sa.text("role = 'system'"),
    )
    op.create_table(
        "history_summaries",
        sa.Column("channel_id", KEY, nullable=False),
        sa.Column("last_seq", sa.BigInteger(), nullable=False),
        sa.Column("first_seq", sa.BigInteger(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("stored_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(
            ["channel_id"],
            ["history_channels.id"],
            name=op.f("history_summaries_channel_id_fkey"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("channel_id", "last_seq", name=op.f("history_summaries_pkey")),
    )
    op.create_table(
        "history_turns",
        sa.Column("id", KEY, nullable=False),
        sa.Column("bot", sa.Text(), nullable=False),
        sa.Column("channel_id", KEY),
        sa.Column("seq", sa.BigInteger()),
        sa.Column("author_id", sa.Text()),
        sa.Column("provider", sa.Text()),
        sa.Column("model", sa.Text()),
        sa.Column("label", sa.Text()),
        sa.Column("input_tokens", sa.BigInteger()),
        sa.Column("cache_read_tokens", sa.BigInteger()),
        sa.Column("cache_write_tokens", sa.BigInteger()),
        sa.Column("output_tokens", sa.BigInteger()),
        sa.Column("reasoning_tokens", sa.BigInteger()),
        sa.Column("cost_usd", sa.Double()),
        sa.Column("latency_ms", sa.BigInteger()),
        sa.Column("called_at", TIME, nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("raw_usage", sa.Text()),
        sa.ForeignKeyConstraint(
            ["channel_id"],
            ["history_channels.id"],
            name=op.f("history_turns_channel_id_fkey"),
            ondelete="SET NULL",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("history_turns_pkey")),
    )
    op.create_index(
        "history_turns_by_author",
        "history_turns",
        ["author_id"],
        sqlite_where=sa.text("author_id IS NOT NULL"),
        postgresql_where=sa.text("author_id IS NOT NULL"),
    )
    op.create_index("history_turns_by_day", "history_turns", ["day"])
    op.create_index("history_turns_by_message", "history_turns", ["channel_id", "seq"], unique=True)
    op.create_table(
        "history_tool_calls",
        sa.Column("channel_id", sa.BigInteger(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("call_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["channel_id", "seq"],
            ["history_messages.channel_id", "history_messages.seq"],
            name=op.f("history_tool_calls_channel_id_fkey"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint(
            "channel_id", "seq", "position", name=op.f("history_tool_calls_pkey")
        ),
    )
    op.create_index(
        "history_tool_calls_open",
        "history_tool_calls",
        ["channel_id", "call_id"],
        sqlite_where=sa.text("status = 'unanswered'"),
        postgresql_where=sa.text("status = 'unanswered'"),
    )
    op.create_table(
        "history_imports",
        sa.Column("channel_id", KEY, nullable=False),
        sa.Column("last_seq", sa.BigInteger(), nullable=False),
        sa.Column("first_seq", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["channel_id"],
            ["history_channels.id"],
            name=op.f("history_imports_channel_id_fkey"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("channel_id", "last_seq", name=op.f("history_imports_pkey")),
    )


def downgrade() -> None:
    op.drop_table("history_imports")
    op.drop_table("history_tool_calls")
    op.drop_table("history_turns")
    op.drop_table("history_summaries")
    op.drop_table("history_messages")
    op.drop_table("history_message_ids")
    op.drop_table("history_ratios")
    op.drop_table("history_preferences")
    op.drop_table("history_channels")
