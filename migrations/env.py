"""Runs migrations on the store's connection, or on its own for the `alembic` command."""

from typing import Any

from alembic import context
from sqlalchemy import Connection

from store.db import sharding
from store.db.analytics import access
from store.db.engine import address, schema, sharing, waiting
from store.db.engine.backend import Link
from store.db.erasure import scrubbing
from store.models import Model

TIMEOUT = 600


def is_declared(name: str | None, kind: str, _parents: Any) -> bool:
    """The database may be an application's own, so autogenerate looks at our tables alone."""
    return kind != "table" or name in Model.metadata.tables


def finish_step(conn: Connection) -> None:
    sharding.follow_migration(conn)
    access.close_to_the_web(conn)


def migrate(conn: Connection) -> None:
    context.configure(
        connection=conn,
        target_metadata=Model.metadata,
        version_table=schema.VERSION_TABLE,
        include_name=is_declared,
        compare_server_default=True,
        transactional_ddl=True,
        on_version_apply=lambda **_step: finish_step(conn),
    )
    sharding.prepare_migration(conn)
    found = schema.revision(conn)
    context.run_migrations()
    if found != schema.revision(conn) == schema.revisions()[-1]:
        sharding.install_function(conn)
    if found and found != schema.revision(conn) == schema.revisions()[-1]:
        scrubbing.mark_needed(conn)  # an older release may have removed text without noting it


def connect_and_migrate() -> None:
    def lock_and_migrate(link: Link) -> None:
        link.set_time_limits(TIMEOUT, TIMEOUT)
        with link.migrating():
            migrate(link.conn)

    backend = sharing.new_backend(address.parse(context.config.get_main_option("sqlalchemy.url")))
    backend.reach(create=True)
    backend.serve(True, TIMEOUT, lock_and_migrate)


if connection := context.config.attributes.get("connection"):
    migrate(connection)
else:
    waiting.in_thread(connect_and_migrate).result()
