"""Storing new messages and model calls. `appends` is where a live write begins."""
