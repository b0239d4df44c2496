"""The rows behind a context: its messages, pins, summaries, facts and preferences."""
