"""The sessions of coding agents and agent frameworks."""
