"""The message formats of libraries that stand between a bot and a provider."""
