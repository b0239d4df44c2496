"""The search index

It starts empty, and the first search in a channel fills it. The terms are made in Python, so
neither database is asked to do more than split them at spaces.
"""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    if op.get_context().dialect.name == "sqlite":
        # The rowid holds the channel's id and the seq. Ranking needs no positions or sizes.
        op.execute(
            "CREATE VIRTUAL TABLE history_search "
            "USING fts5(terms, tokenize=ascii, detail=none, columnsize=0)"
        )
        return
    op.execute(
        """
        CREATE TABLE history_search (
            channel_id bigint NOT NULL,
            seq bigint NOT NULL,
            terms text COLLATE "C" NOT NULL,
            CONSTRAINT history_search_pkey PRIMARY KEY (channel_id, seq)
        )
        """
    )
    # The extra key names a stretch of one channel, so that a query can stay inside it.
    # Every lookup reads the whole pending list, which is why that is kept short.
    op.execute(
        """
        CREATE INDEX history_search_by_term ON history_search USING gin (
            array_append(
                string_to_array(terms, ' '), channel_id::text || ':' || (seq / 16384)::text
            )
        ) WITH (gin_pending_list_limit = 64)
        """
    )


def downgrade() -> None:
    op.execute("DROP TABLE history_search")
    op.execute("UPDATE history_channels SET indexed_seq = 0, index_version = 0")
