"""PostgreSQL as hosting services hand it out."""

import asyncio
import gc
import subprocess
import traceback
from contextlib import ExitStack
from urllib.parse import quote

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine

from store import HistoryStore, SyncHistoryStore
from store.db.engine import address
from store.errors import (
    HistoryError,
    InvalidInputError,
    SchemaError,
    StorageError,
    UnavailableError,
)
from tests.db.engine import servers
from tests.db.engine.writers import PRICES
from tests.support import postgres as pg
from tests.support.exchanges import reply

pytestmark = pytest.mark.slow

PASSWORD = "hunter2@/?#:"


@pytest.fixture(scope="session")
def hosted(server):
    """The place of a database whose user needs TLS and a password, and the certificate."""
    key, certificate = server.data / "server.key", server.data / "server.crt"
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt"
    )
    subprocess.run(
        ["openssl", *request.split()],
        cwd=server.data,
        user=pg.USER,
        check=True,
        capture_output=True,
    )
    key.chmod(0o600)
    rules = server.data / "pg_hba.conf"
    rules.write_text(
        "hostssl all app all scram-sha-256\nhost all app all reject\n"
        f"hostssl all test all cert\nhost all plus all scram-sha-256\n{rules.read_text()}"
    )
    for statement in (
        f"create user app password '{PASSWORD}'",
        "create database app owner app",
        "create user test in role app",  # the name in the certificate
        "create user plus password 'a+b' in role app",
        "alter system set ssl = on",
        "alter system set ssl_ca_file = 'server.crt'",
        "select pg_reload_conf()",
    ):
        pg.query(server.url, statement)
    servers.wait_until(lambda: pg.query(server.url, "show ssl") == [("on",)])
    return f"127.0.0.1:{server.port}/app", certificate


@pytest.mark.parametrize(
    "url",
    [
        "postgres://app:hunter2%40%2F%3F%23%3A@{place}?sslmode=require&channel_binding=require",
        "postgresql+psycopg://app:{password}@{place}?connect_timeout=10&application_name=bot",
        "postgresql+asyncpg://app:{password}@{place}?ssl=true&schema=public&supa=base-pooler.x",
        "postgres://app:{password}@{place}?sslmode=no-verify&options=-c%20jit%3Doff",
        "postgres://app:{password}@{place}?sslmode=verify-full&sslrootcert={certificate}",
        "postgres://app:{password}@{place}?sslmode=verify-full&sslrootcert=system",
        "postgres://app:{password}@{place}?channel_binding=require&sslrootcert={certificate}",
        "postgres://app:{password}@{place}?channel_binding=prefer&gssencmode=disable",
    ],
)
async def test_a_url_works_as_its_service_prints_it(hosted, url, monkeypatch):
    place, certificate = hosted
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    async with HistoryStore(
        url.format(place=place, password=PASSWORD, certificate=certificate)
    ) as h:
        added = await h.add("c", "hello")
        assert await h.recent("c", 1) == [added]
        assert "hunter2" not in repr(h)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgres://app:hunter2@{place}", "password authentication failed"),
        ("postgres://app:{password}@{place}_missing", "does not exist"),
        ("postgres://app:{password}@{place}?sslmode=disable", "rejects connection"),
        ("postgres://app:{password}@{place}?sslrootcert=system", "certificate verify failed"),
        ("postgres://app:{password}@{place}?sslmode=always", "malformed"),
        ("postgres://app:{password}@{place}?colour=red", "colour"),
        ("postgres://app:{password}@{place}?channel_binding=require", "certificate verify failed"),
        ("postgres://app:{password}@{place}?channel_binding=require&ssl=false", "channel_binding"),
        ("postgres://app:{password}@{place}?channel_binding=required", "channel_binding"),
        ("postgres://app:{password}@{place}?gssencmode=require", "gssencmode"),
        ("postgres://app:{password}@{place}?require_auth=scram-sha-256", "require_auth"),
        ("postgres://app:{password}@{place}?hostaddr=127.0.0.1", "hostaddr"),
        ("postgres://app:{password}@{place}?sslrootcert=system&sslcert=missing.crt", "sslcert"),
        ("postgres://app:{password}@{place}?pool_size=0", "pool_size"),
        ("postgres://app:{password}@{place}?pool_size=many", "pool_size"),
        ("postgres://app:hunter2/app", "malformed"),
        ("mysql://app:hunter2@{place}", "not understood"),
        ("password=hunter2 dbname=app", "not understood"),
    ],
)
async def test_a_bad_url_is_explained_without_its_password(hosted, url, cause):
    with pytest.raises(HistoryError, match=cause) as caught:
        await HistoryStore(url.format(place=hosted[0], password=PASSWORD)).stats()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("words", [["stats", "--db"], ["import", "--dry-run"]])
def test_a_connection_that_is_refused_over_tls_is_closed(
    hosted, command, sqlite_url, words, recwarn
):
    url = f"postgres://app:{PASSWORD}@{hosted[0]}?sslmode=require&colour=red"
    for _ in range(5):
        assert "colour" in command("--db", sqlite_url, *words, url).stderr
    gc.collect()
    assert [str(each.message) for each in recwarn if each.category is ResourceWarning] == []


async def test_a_connection_that_the_server_has_ended_is_not_used_again(server, hosted):
    """Over TLS, the driver learns of the end only after several turns of its loop."""
    end_all = "select pg_terminate_backend(pid, 60000) from pg_stat_activity where usename = 'app'"
    async with HistoryStore(f"postgres://app:{PASSWORD}@{hosted[0]}") as history:
        for _ in range(5):
            added = await history.add("ended", "hello")
            assert await history.recent("ended", 1) == [added]
            pg.query(server.url, end_all)


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("postgresql://u:p@a:1,[::1]:2/db", "postgresql://a:1,[::1]:2/db"),
        ("postgresql://u:p@/db?host=a:1&host=b:2", "postgresql://a:1,b:2/db"),
        ("postgresql:///db?host=a,b&port=1,2&password=p@ss", "postgresql://a:1,b:2/db"),
        ("postgresql://u@:5/db?host=/run/postgresql", "postgresql://%2Frun%2Fpostgresql:5/db"),
        ("postgresql:///db", "postgresql:///db"),
        ("postgresql://a:5/db?host=b&dbname=other", "postgresql://b:5/other"),
        ("postgresql://a:5/db?port=6", "postgresql://a:6/db"),
        ("postgresql://[::1]/db?port=6", "postgresql://[::1]:6/db"),
    ],
)
def test_hosts_may_be_listed_in_any_of_the_usual_ways(url, name):
    parsed = address.parse(url)
    assert (parsed.name, len(parsed.dsns)) == (name, name.count(",") + 1)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://postgres@/{name}?host={folder}&port={port}",
        "postgresql://postgres@/{name}?host={folder}/project:region:name&port={port}",
        "postgresql://postgres@{quoted}%2Fproject%3Aregion%3Aname:{port}/{name}",
        "postgresql://postgres@127.0.0.1:1/{name}?host={folder}&port={port}",
        "postgresql://postgres@127.0.0.1:{port}/postgres?dbname={name}",
        "postgresql://nobody@127.0.0.1:{port}/{name}?user=postgres",
        "postgresql://postgres@/{name}?hostaddr=127.0.0.1&port={port}",
    ],
)
async def test_a_url_leads_where_it_leads_libpq(server, server_url, url):
    if not (cloud_sql := server.folder / "project:region:name").exists():
        cloud_sql.symlink_to(server.folder)
    name, quoted = server_url.rpartition("/")[2], quote(str(server.folder), safe="")
    url = url.format(name=name, folder=server.folder, quoted=quoted, port=server.port)
    with psycopg.connect(url) as libpq:
        libpq.execute("create table history_alembic_version as select 'here' as version_num")
    with pytest.raises(SchemaError, match="schema here"):
        await HistoryStore(url).stats()


@pytest.mark.parametrize(
    "url",
    [
        "postgres://plus@{place}?password=a+b",
        "postgres://test@{place}?sslrootcert=system&sslcert={certificate}&sslkey={key}",
    ],
)
async def test_a_login_may_be_given_in_the_options(hosted, url, monkeypatch):
    place, certificate = hosted
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    async with HistoryStore(f"postgres://app:{PASSWORD}@{place}") as owner:
        added = await owner.add("c", "hello")
    url = url.format(place=place, certificate=certificate, key=certificate.with_suffix(".key"))
    async with HistoryStore(url) as history:
        assert await history.recent("c", 1) == [added]


@pytest.mark.parametrize("asked_by", ["url", "variable"])
async def test_channel_binding_never_falls_back_to_clear_text(asked_by, monkeypatch):
    heard = []

    async def has_no_tls(reader, writer):
        await reader.readexactly(8)  # the request for TLS
        writer.write(b"N")
        heard.append(await reader.read(1000))
        writer.close()

    async with await asyncio.start_server(has_no_tls, "127.0.0.1", 0) as listener:
        url = f"postgres://app:hunter2@127.0.0.1:{listener.sockets[0].getsockname()[1]}/app"
        if asked_by == "url":
            url += "?channel_binding=require"
        else:
            monkeypatch.setenv("PGCHANNELBINDING", "require")
        with pytest.raises(StorageError, match="rejected SSL"):
            await HistoryStore(url).stats()
        await asyncio.to_thread(servers.wait_until, lambda: heard)
    assert heard == [b""]


@pytest.mark.skipif(not servers.PGBOUNCER, reason="PgBouncer is not installed")
@pytest.mark.parametrize("login", ["postgres:wrong", "stranger:right"])
async def test_a_wrong_login_behind_pgbouncer_is_no_outage(server, login):
    with servers.pgbouncer(server, server.folder, password="right") as port:
        url = f"postgres://{login}@127.0.0.1:{port}/postgres?pgbouncer=true"
        with pytest.raises(StorageError, match="authentication failed") as refused:
            await HistoryStore(url).stats()
    assert not isinstance(refused.value, UnavailableError)


def test_using_never_writes_to_a_copy_of_the_server(server, server_url):
    with SyncHistoryStore(server_url) as history:
        history.add("c", "first")
        with servers.Standby(server) as other:
            url = server_url.replace(f":{server.port}/", f":{other.port}/")
            engine = create_engine(url.replace("://", "+psycopg://"), poolclass=NullPool)
            with engine.begin() as conn:  # while it is a standby, it may serve reads
                assert len(history.using(conn).recent("c")) == 1
            other.promote()
            with engine.begin() as conn, pytest.raises(InvalidInputError, match="another server"):
                history.using(conn).add("c", "misplaced")


@pytest.mark.skipif(not servers.PGBOUNCER, reason="PgBouncer is not installed")
async def test_every_verb_works_through_pgbouncer(server, server_url, command):
    async def converse(history, channel):
        await history.add(channel, "the heron", message_id=1, author_id=channel, dm=False)
        await asyncio.gather(*(history.add(channel, f"line {n}") for n in range(3)))
        sent = await history.add_response(channel, reply(), context=await history.context(channel))
        await history.link(sent, 2)
        assert await history.edit(channel, 1, "the otter")
        assert len(await history.search("otter", channel=channel)) == 1
        assert await history.delete(channel, 2) == 1
        assert (await history.forget(author_id=channel)).messages == 1
        assert len(await history.recent(channel, 3)) == 3

    with servers.pgbouncer(server, server.folder) as port:
        url = server_url.replace(f":{server.port}/", f":{port}/") + "?pgbouncer=true"
        async with HistoryStore(url, prices=PRICES) as one, HistoryStore(url, prices=PRICES) as two:
            await asyncio.gather(*(converse((one, two)[n % 2], n) for n in range(6)))
        assert command("check", "--db", url).exit_code == 0


def test_using_never_writes_to_the_store_of_another_schema(server_url):
    pg.query(server_url, "create schema tenant")
    engine = create_engine(server_url.replace("postgresql", "postgresql+psycopg", 1))
    with (
        SyncHistoryStore(server_url) as public,
        SyncHistoryStore(f"{server_url}?schema=tenant") as tenant,
        ExitStack() as closing,
    ):
        closing.callback(engine.dispose)
        assert public.channels() == []
        with engine.begin() as conn:
            conn.exec_driver_sql("SET LOCAL search_path = tenant, public")
            tenant.using(conn).add("c", "the tenant's first")
        with engine.begin() as conn, pytest.raises(InvalidInputError, match="or schema"):
            tenant.using(conn).add("c", "misplaced")
        assert (len(tenant.recent("c")), public.channels()) == (1, [])


async def test_a_store_in_its_own_schema_survives_a_dump_and_a_restore(server, server_url, command):
    dump = server.folder / "history.dump"
    with server.database() as restored:
        for url in (server_url, restored):
            pg.query(url, "create schema chat")
        async with HistoryStore(f"{server_url}?schema=chat") as history:
            await history.add("c", "the heron")
            assert await history.search("heron")
        server.run("pg_dump", "-Fc", "--table=chat.history_*", "-f", dump, server_url)
        server.run("pg_restore", "-d", restored, dump)
        async with HistoryStore(f"{restored}?schema=chat", migrate=False) as history:
            await history.add("d", "another heron")
            assert len(await history.search("heron")) == 2
        assert command("check", "--db", f"{restored}?schema=chat").exit_code == 0
