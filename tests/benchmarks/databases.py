"""Empty databases for benchmarks, with each backend's default durability."""

import contextlib
import itertools
import tempfile

from tests.support import postgres

BACKENDS = ["sqlite", "postgresql"]


@contextlib.contextmanager
def databases(backend):
    """Gives a function that makes a new database and returns its URL."""
    with contextlib.ExitStack() as stack:
        if backend == "sqlite":
            folder, numbers = stack.enter_context(tempfile.TemporaryDirectory()), itertools.count()
            yield lambda: f"{folder}/{next(numbers)}.db"
        else:
            cluster = stack.enter_context(postgres.cluster(max_connections=200))
            yield lambda: stack.enter_context(cluster.database())
