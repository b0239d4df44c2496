"""Views for analysts"""

from alembic import op

revision = "0003"
down_revision = "0002"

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
    "history_daily": """
        SELECT bot, channel, day,
               CAST(SUM(messages) AS BIGINT) AS messages,
               CAST(SUM(people) AS BIGINT) AS people,
               CAST(SUM(calls) AS BIGINT) AS calls,
               CAST(SUM(input_tokens) AS BIGINT) AS input_tokens,
               CAST(SUM(output_tokens) AS BIGINT) AS output_tokens,
               SUM(cost_usd) AS cost_usd,
               CAST(SUM(unpriced_calls) AS BIGINT) AS unpriced_calls
        FROM (
            SELECT bot, channel, day, COUNT(*) AS messages, COUNT(DISTINCT person) AS people,
                   0 AS calls, NULL AS input_tokens, NULL AS output_tokens, NULL AS cost_usd,
                   0 AS unpriced_calls
            FROM history_log
            GROUP BY bot, channel, day
            UNION ALL
            SELECT bot, channel, day, 0, 0,
                   COUNT(*), SUM(input_tokens), SUM(output_tokens), SUM(cost_usd),
                   COUNT(*) - COUNT(cost_usd)
            FROM history_usage
            GROUP BY bot, channel, day
        ) AS halves
        GROUP BY bot, channel, day
    """,
    # The last reply is looked up once a day and not once a message, which would take quadratic
    # time in a long DM that was never answered.
    "history_dms": """
        SELECT bot, channel, day, user_messages, bot_messages, (
            SELECT COUNT(CASE WHEN asked.day = days.day OR COALESCE(asked.day, days.day) IS NULL
                              THEN 1 END)
            FROM history_messages asked
            WHERE asked.channel_id = days.channel_id AND asked.role = 'user'
              AND asked.seq <= days.last_seq
              AND asked.seq > COALESCE((
                  SELECT reply.seq FROM history_messages reply
                  WHERE reply.channel_id = days.channel_id
                    AND reply.role = 'assistant' AND reply.text <> ''
                  ORDER BY reply.seq DESC LIMIT 1
              ), 0)
        ) AS unanswered
        FROM (
            SELECT c.bot, c.key AS channel, m.day, c.id AS channel_id, MAX(m.seq) AS last_seq,
                   COUNT(CASE WHEN m.role = 'user' THEN 1 END) AS user_messages,
                   COUNT(CASE WHEN m.role = 'assistant' THEN 1 END) AS bot_messages
            FROM history_channels c
            JOIN history_messages m ON m.channel_id = c.id
            WHERE c.is_dm
            GROUP BY c.id, c.bot, c.key, m.day
        ) AS days
    """,
}


def upgrade() -> None:
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query.strip()}")


def downgrade() -> None:
    for name in reversed(VIEWS):
        op.execute(f"DROP VIEW {name}")
