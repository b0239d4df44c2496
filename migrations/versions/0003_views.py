"""Views for analysts"""

from alembic import op

revision = "0003"
down_revision = "0002"

_CALL_TOTALS = """0, 0, COUNT(*),
    CAST(SUM(input_tokens) AS BIGINT), CAST(SUM(output_tokens) AS BIGINT),
    SUM(cost_usd), COUNT(*) - COUNT(cost_usd)"""

# One text serves both databases. PostgreSQL sums a BIGINT to a NUMERIC, hence the casts.
# Each GROUP BY names the view's own columns, so that a filter on them reaches the indexes.
VIEWS = {
    "history_log": """
        SELECT c.bot, c.guild_id, c.key AS channel, COALESCE(c.is_dm, FALSE) AS is_dm,
               m.seq, m.role, m.author_id, m.author,
               CASE WHEN m.role = 'user'
                    THEN COALESCE(m.author_id, m.author, CASE WHEN c.is_dm THEN c.key END)
               END AS person,
               m.text, m.tokens, m.message_id, m.reply_to, m.sent_at, m.edited_at, m.day
        FROM history_messages m
        JOIN history_channels c ON c.id = m.channel_id
    """,
    "history_usage": """
        SELECT t.bot, c.guild_id, c.key AS channel, t.seq, t.author_id,
               t.provider, t.model, t.label,
               t.input_tokens, t.cache_read_tokens, t.cache_write_tokens,
               t.output_tokens, t.reasoning_tokens,
               t.cost_usd, t.latency_ms, t.called_at, t.day
        FROM history_turns t
        LEFT JOIN history_channels c ON c.id = t.channel_id
    """,
    "history_tools": """
        SELECT c.bot, c.guild_id, c.key AS channel, t.seq, t.name, t.status, m.day
        FROM history_tool_calls t
        JOIN history_channels c ON c.id = t.channel_id
        JOIN history_messages m ON m.channel_id = t.channel_id AND m.seq = t.seq
    """,
    # SQLite would carry a filter neither through a second GROUP BY nor into a grouped LEFT JOIN.
    # So a window merges the parts, and the calls of erased channels are a part of their own.
    "history_daily": f"""
        SELECT DISTINCT bot, channel, day,
               MAX(messages) OVER same AS messages,
               MAX(people) OVER same AS people,
               MAX(calls) OVER same AS calls,
               MAX(input_tokens) OVER same AS input_tokens,
               MAX(output_tokens) OVER same AS output_tokens,
               MAX(cost_usd) OVER same AS cost_usd,
               MAX(unpriced_calls) OVER same AS unpriced_calls
        FROM (
            SELECT bot, channel, day, COUNT(*) AS messages, COUNT(DISTINCT person) AS people,
                   0 AS calls, NULL AS input_tokens, NULL AS output_tokens, NULL AS cost_usd,
                   0 AS unpriced_calls
            FROM history_log
            GROUP BY bot, channel, day
            UNION ALL
            SELECT t.bot, c.key, day, {_CALL_TOTALS}
            FROM history_turns t JOIN history_channels c ON c.id = t.channel_id
            GROUP BY t.bot, c.key, day
            UNION ALL
            SELECT bot, NULL, day, {_CALL_TOTALS}
            FROM history_turns erased WHERE channel_id IS NULL
            GROUP BY bot, day
        ) AS parts
        WINDOW same AS (PARTITION BY bot, channel, day)
    """,
    # DISTINCT keeps the planners from looking up the last reply again for every message, which
    # would take quadratic time in a long DM that was never answered.
    "history_dms": """
        SELECT dm.bot, dm.channel, m.day,
               COUNT(CASE WHEN m.role = 'user' THEN 1 END) AS user_messages,
               COUNT(CASE WHEN m.role = 'assistant' THEN 1 END) AS bot_messages,
               COUNT(CASE WHEN m.role = 'user' AND m.seq > dm.answered THEN 1 END) AS unanswered
        FROM (
            SELECT DISTINCT c.id, c.bot, c.key AS channel, COALESCE((
                SELECT COALESCE(reply.after_seq, reply.seq) FROM history_messages reply
                WHERE reply.channel_id = c.id AND reply.role = 'assistant'
                  AND LTRIM(reply.text, ' \t\n') <> ''
                ORDER BY reply.seq DESC LIMIT 1
            ), 0) AS answered
            FROM history_channels c
            WHERE c.is_dm
        ) AS dm
        JOIN history_messages m ON m.channel_id = dm.id
        GROUP BY dm.bot, dm.channel, m.day
    """,
}


def upgrade() -> None:
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query.strip()}")


def downgrade() -> None:
    for name in reversed(VIEWS):
        op.execute(f"DROP VIEW {name}")
