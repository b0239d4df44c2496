"""Verifying a database, and reporting on how it is set up. Nothing here writes."""

import os
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import Connection, Select, exists, func, inspect, or_, select, union_all

from store.db import sharding
from store.db.analytics import access
from store.db.engine import schema
from store.db.engine.address import Address, SqliteAddress
from store.db.erasure import backups
from store.db.rows import (
    channels,
    keys,
    media,
    message_ids,
    message_media,
    messages,
    tool_calls,
    turns,
)
from store.models import Model

_WAL_BUG_FIXED_IN = (3, 51, 3)

Status = Literal["ok", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    """An error is damage. A warning is a set-up that works, and carries a risk."""

    check: str
    status: Status
    detail: str


def examine(conn: Connection, address: Address, bot: str) -> list[Finding]:
    if isinstance(address, SqliteAddress):
        findings = [*_sqlite(conn), *(_files(address.path) if address.path else ())]
    else:
        findings = [*_postgres(conn), *(_cluster(conn) if sharding.has_citus(conn) else ())]
    findings.append(_schema(conn))
    if all(finding.status != "error" for finding in findings):
        findings.extend(_rows(conn, bot))
    return findings


def _finding(check: str, detail: str, risk: str | None = None) -> Finding:
    """A warning if there is a risk, and otherwise ok."""
    if risk is None:
        return Finding(check, "ok", detail)
    return Finding(check, "warning", f"{detail}. {risk}")


def _sqlite(conn: Connection) -> Iterator[Finding]:
    old = sqlite3.sqlite_version_info < _WAL_BUG_FIXED_IN
    risk = "To write from several processes, use 3.51.3 or later, or PostgreSQL."
    yield _finding("database", f"SQLite {sqlite3.sqlite_version}", risk if old else None)
    mode = conn.exec_driver_sql("PRAGMA journal_mode").scalar_one()
    risk = "Readers will hold up writers. WAL needs a local disk."
    yield _finding("journal", mode, None if mode in ("wal", "memory") else risk)
    verdict = conn.exec_driver_sql("PRAGMA integrity_check(1)").scalar_one()
    if verdict == "ok":
        yield _finding("pages", "intact")
    else:
        yield Finding("pages", "error", f"{' '.join(verdict.split())}. Restore from a backup.")


def _files(path: Path) -> Iterator[Finding]:
    if os.name == "posix":
        mode = path.stat().st_mode & 0o777
        risk = f"Other users have access. To stop that, run: chmod 600 {path}*"
        yield _finding("permissions", f"{mode:o}", risk if mode & 0o077 else None)
    if copies := backups.find(path):
        risk = "They hold the text from before an upgrade, until the next forget deletes them."
        yield _finding("backups", ", ".join(copy.name for copy in copies), risk)


def _postgres(conn: Connection) -> Iterator[Finding]:
    def setting(name: str) -> str:
        return str(conn.scalar(select(func.current_setting(name))))

    risk = "It is read-only. List the primary in the URL too."
    standby = conn.scalar(select(func.pg_is_in_recovery()))
    yield _finding("database", f"PostgreSQL {setting('server_version')}", risk if standby else None)
    encoding = setting("server_encoding")
    risk = "Some text cannot be stored. Use a database in UTF8."
    yield _finding("encoding", encoding, None if encoding == "UTF8" else risk)
    for name in ("fsync", "synchronous_commit"):
        value = setting(name)
        risk = "A crash can lose writes that were acknowledged. Turn it on."
        yield _finding(name, value, risk if value == "off" else None)
    standbys = setting("synchronous_standby_names")
    yield _finding(
        "synchronous standbys", standbys or "none, so a failover can lose the last writes"
    )
    encrypted, client = conn.exec_driver_sql(
        "SELECT ssl, inet_client_addr() FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    ).one()
    exposed = not encrypted and client is not None and not client.is_loopback
    risk = "Messages cross the network in the clear. Add sslmode=verify-full to the URL."
    yield _finding("TLS", "on" if encrypted else "off", risk if exposed else None)
    for role, names in access.open_to_the_web(conn).items():
        risk = (
            "Supabase serves what this role can read over the web. Run: "
            f"REVOKE ALL ON {', '.join(names)} FROM {role}, PUBLIC"
        )
        yield _finding("web access", f"The role {role} can read the history", risk)


def _cluster(conn: Connection) -> Iterator[Finding]:
    version = f"Citus {conn.scalar(select(func.current_setting('citus.version')))}"
    layout = sharding.layout(conn)
    if not layout.shards:
        yield _finding("cluster", f"{version}, and the store is not distributed")
        return
    if layout.unsharded:
        fault = f"{', '.join(layout.unsharded)} must be sharded too. Run: history-store distribute"
        yield Finding("cluster", "error", fault)
    else:
        yield _finding("cluster", f"{version}, {layout.shards} shards")
    if left := sharding.left_on_the_coordinator(conn):
        risk = "No erasure reaches them. For each, run: SELECT {}('TABLE')"
        risk = risk.format("truncate_local_data_after_distributing_table")
        yield _finding("old rows", f"The coordinator has old copies of {', '.join(left)}", risk)
    for worker in sharding.workers(conn):
        check, detail = f"worker {worker.name}", f"{worker.shards} shards"
        if not worker.answers:
            yield Finding(check, "error", f"{detail}. It does not answer, so its channels fail.")
        elif not worker.is_durable:
            risk = "A crash can lose acknowledged writes. Turn on fsync and synchronous_commit."
            yield _finding(check, detail, risk)
        else:
            risk = "To give it some, run: SELECT citus_rebalance_start()"
            yield _finding(check, detail, None if worker.shards else risk)


def _schema(conn: Connection) -> Finding:
    inspector = inspect(conn)
    missing = [name for name in access.NOT_IN_MODELS if not inspector.has_table(name)]
    for name, table in Model.metadata.tables.items():
        if not inspector.has_table(name):
            missing.append(name)
            continue
        columns = {column["name"] for column in inspector.get_columns(name)}
        missing += [f"{name}.{c.name}" for c in table.columns if c.name not in columns]
        indexes = {index["name"] for index in inspector.get_indexes(name)}
        missing += [str(index.name) for index in table.indexes if index.name not in indexes]
    if missing:
        return Finding("schema", "error", f"missing: {', '.join(missing)}. Restore from a backup.")
    return _finding("schema", f"revision {schema.revision(conn)}")


def _rows(conn: Connection, bot: str) -> Iterator[Finding]:
    # No join, since on a cluster the keys are on the coordinator and the channels are not.
    named, known = (select(t.c.id, t.c.key).where(t.c.bot == bot) for t in (channels, keys))
    differing = union_all(
        select(named.except_(known).subquery()), select(known.except_(named).subquery())
    )
    faults = {"keys": ("channels that differ from history_keys", differing.subquery())}
    for check, (fault, query) in _faults().items():
        faults[check] = fault, query.where(channels.c.bot == bot).subquery()
    for check, (fault, rows) in faults.items():
        if count := conn.scalar(select(func.count()).select_from(rows)):
            yield Finding(check, "error", f"{fault}: {count}. Were rows changed through SQL?")
        else:
            yield _finding(check, "consistent")


def _faults() -> dict[str, tuple[str, Select[Any]]]:
    """For each check, what is wrong and a query for such rows. A sound store has none."""
    of_messages = select(messages).join_from(messages, channels)
    past_the_end = or_(
        messages.c.seq > channels.c.last_seq, messages.c.running_tokens > channels.c.total_tokens
    )
    remembered = exists().where(
        message_ids.c.channel_id == messages.c.channel_id,
        message_ids.c.message_id == messages.c.message_id,
        message_ids.c.seq == messages.c.seq,
    )
    faults: dict[str, tuple[str, Select[Any]]] = {
        "order": ("messages past their channel's end", of_messages.where(past_the_end)),
        "platform ids": (
            "messages whose id is not remembered",
            of_messages.where(messages.c.message_id.is_not(None), ~remembered),
        ),
    }
    pair = exists().where(
        message_media.c.channel_id == media.c.channel_id, message_media.c.digest == media.c.digest
    )
    of_uses = select(message_media).join_from(
        message_media, channels, message_media.c.channel_id == channels.c.id
    )
    faults["attachments"] = ("attachments whose file is gone", of_uses.where(~pair))
    of_files = select(media).join_from(media, channels)
    faults["files"] = ("files that no message has", of_files.where(~pair))
    for check, table in (("turns", turns), ("tool calls", tool_calls)):
        its_message = exists().where(
            messages.c.channel_id == table.c.channel_id, messages.c.seq == table.c.seq
        )
        of_table = select(table).join_from(table, channels, table.c.channel_id == channels.c.id)
        lost = of_table.where(table.c.seq.is_not(None), ~its_message)
        faults[check] = (f"{check} whose message is gone", lost)
    return faults
