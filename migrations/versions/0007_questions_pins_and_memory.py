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


def downgrade() -> None:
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
