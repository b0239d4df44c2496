import pytest

from tests.support.traces import on_disk


@pytest.fixture
def everything(sql, backend, url):
    """All that the database holds, as lower-case text.

    Look for a word that stemming leaves alone, such as "marmot", or a copy in the index is missed.
    """

    def read():
        if backend == "sqlite":
            return on_disk(url).decode("latin-1")
        tables = sql("select tablename from pg_tables where schemaname = 'public'")
        return str(sql(" union all ".join(f"select t::text from {t} t" for (t,) in tables))).lower()

    return read
