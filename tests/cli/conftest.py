from tests.support.known_history import known, other_bot  # noqa: F401
