import contextlib
import gc
import itertools
import os
import shutil
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from store import HistoryStore, SyncHistoryStore
from store.cli import main
from tests.support import citus, llama
from tests.support import postgres as pg

# No framework may report home, from this process or from those that the tests start.
os.environ.update(
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

NO_POSTGRES = f"PostgreSQL is not installed and {pg.URL_VARIABLE} is not set"
BACKENDS = ["sqlite", "postgresql"] if pg.available() else ["sqlite"]


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    citus.select_tests(config, items)
    for item in items:
        # A database of its own takes a test longer than all else, so the quick run keeps those
        # PostgreSQL tests that are about the database layer.
        backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        if backend == "postgresql" and not item.path.is_relative_to(Path(__file__).parent / "db"):
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every SDK that the tests import


def pytest_terminal_summary(terminalreporter):
    if not pg.available():
        terminalreporter.write_line(f"{NO_POSTGRES}, so only SQLite was tested.")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("HISTORY_STORE_TEST_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def _no_real_store(monkeypatch):
    monkeypatch.delenv("HISTORY_STORE_URL", raising=False)


@pytest.fixture(scope="session")
def postgres():
    if not pg.available():
        pytest.skip(NO_POSTGRES)
    # A zone far from UTC shows up any reliance on the server's.
    server = pg.cluster(timezone="Asia/Tokyo", fsync="off", max_connections=200)
    with citus.Cluster(os.environ[pg.URL_VARIABLE]) if citus.is_on() else server as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture
def sqlite_url(tmp_path):
    return str(tmp_path / "history.db")


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def new_url(backend, request, tmp_path):
    """Makes empty databases on the backend under test."""
    if backend == "sqlite":
        numbers = itertools.count()
        yield lambda: str(tmp_path / f"history{next(numbers)}.db")
    else:
        cluster = request.getfixturevalue("postgres")
        with contextlib.ExitStack() as databases:
            yield lambda: databases.enter_context(cluster.database())


def migrated(url):
    with SyncHistoryStore(url) as store:
        store.channels()
    return url


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    return migrated(str(tmp_path_factory.mktemp("template") / "history.db"))


@pytest.fixture(scope="session")
def postgres_template(postgres):
    with postgres.database() as url:
        yield migrated(url)


@pytest.fixture
def url(new_url, backend, request):
    """An empty database. With `history` or `sync` it has its schema already, which saves time."""
    if not {"history", "sync"} & {*request.fixturenames}:
        yield new_url()
    elif backend == "sqlite":
        yield shutil.copy(request.getfixturevalue("sqlite_template"), new_url())
    else:
        template = request.getfixturevalue("postgres_template")
        with request.getfixturevalue("postgres").database(like=template) as url:
            yield url


@pytest.fixture
async def history(url):
    async with HistoryStore(url) as store:
        yield store


@pytest.fixture
def sync(url):
    with SyncHistoryStore(url) as store:
        yield store


@pytest.fixture
def sql(url, backend):
    """Runs one statement with nothing of ours loaded."""

    def run(statement):
        if backend == "postgresql":
            return pg.query(url, statement)
        with contextlib.closing(sqlite3.connect(url, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()

    return run


@pytest.fixture
def command(capsys):
    """Runs `history-store` in this process."""

    def run(*arguments):
        capsys.readouterr()
        exit_code = main([str(argument) for argument in arguments])
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(exit_code=exit_code, stdout=stdout, stderr=stderr)

    return run


@pytest.fixture
def cli(command, url):
    return lambda *arguments: command("--db", url, *arguments)


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("HISTORY_STORE_TEST_DATA")
    if not folder:
        pytest.skip("HISTORY_STORE_TEST_DATA does not name the folder of outside data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def llama_model(tmp_path_factory):
    """The file to give to a `LlamaServer`."""
    if not llama.available():
        pytest.skip(llama.MISSING)
    return llama.write_model(tmp_path_factory.mktemp("llama") / "model.gguf")


@pytest.fixture
async def tab():
    """A page in Chromium. `tab.troubles` has its dialogs, errors and breaches of the policy."""
    from playwright.async_api import async_playwright

    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=[offline])
        page = await (await browser.new_context()).new_page()
        page.set_default_timeout(60_000)
        page.troubles = troubles = []
        page.on("dialog", lambda dialog: troubles.append(dialog.message) or dialog.dismiss())
        page.on("pageerror", lambda error: troubles.append(error.message))
        page.on("console", lambda line: line.type == "error" and troubles.append(line.text))
        yield page
        await browser.close()
