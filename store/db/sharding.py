"""Sharding the tables by channel, on a Citus cluster.

The verbs know nothing of this. They run the same statements, and Citus sends each to the shard of
the channel whose id it binds.
"""

from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, func, select, text

from store.db.rows import askers, channels, erasures, facts, keys
from store.db.writing import function
from store.errors import InvalidInputError
from store.models import Model

MOST_SHARDS = 64_000  # the limit of Citus

# Each sharded table, with its column that holds the channel's id. One that is referred to comes
# before those that refer to it. The other tables are small, and stay on the coordinator.
SHARDED = {
    channels.name: "id",
    **{
        table.name: "channel_id"
        for table in Model.metadata.sorted_tables
        if "channel_id" in table.c and table not in (askers, erasures)  # they outlive channels
    },
    "history_search": "channel_id",
}

# Shorter than the server's `deadlock_timeout`, so that in a deadlock it is never a bot that fails.
_LOCK_WAIT = "500ms"

_PRESENT = text("""
    SELECT name, logicalrelid IS NOT NULL AS is_sharded,
           pg_relation_size(to_regclass(name)) > 0 AS has_rows_here
    FROM unnest(CAST(:names AS text[])) WITH ORDINALITY AS wanted (name, place)
    LEFT JOIN pg_dist_partition ON logicalrelid = to_regclass(name) AND partmethod = 'h'
    WHERE to_regclass(name) IS NOT NULL ORDER BY place
""")
_IS_MANAGED = text("SELECT 1 FROM pg_dist_partition WHERE logicalrelid = to_regclass(:name)")
_SHARDS = text("SELECT COUNT(*) FROM pg_dist_shard WHERE logicalrelid = to_regclass(:name)")
_NODES = text("""
    SELECT nodename || ':' || nodeport AS name, groupid = 0 AS is_coordinator, shouldhaveshards
    FROM pg_dist_node WHERE isactive AND noderole = 'primary' ORDER BY nodeid
""")
_WORKERS = text("""
    SELECT nodename || ':' || nodeport, (
        SELECT COUNT(*) FROM pg_dist_shard JOIN pg_dist_placement USING (shardid)
        WHERE logicalrelid = to_regclass(:name) AND groupid = node.groupid
    ), success, result = 'true'
    FROM run_command_on_workers($$
        SELECT CAST('off' NOT IN (current_setting('fsync'), current_setting('synchronous_commit'))
                    AS text)
    $$)
    JOIN pg_dist_node AS node USING (nodename, nodeport) ORDER BY nodeid
""")


class Worker(NamedTuple):
    name: str
    shards: int
    answers: bool
    is_durable: bool


@dataclass(frozen=True)
class Layout:
    shards: int  # 0 until the store is distributed
    unsharded: list[str]  # the tables that should be sharded, and are not
    workers: list[str]  # as host:port


def has_citus(conn: Connection) -> bool:
    query = text("SELECT 1 FROM pg_extension WHERE extname = 'citus'")
    return conn.dialect.name == "postgresql" and bool(conn.scalar(query))


def layout(conn: Connection) -> Layout:
    """Where there is Citus."""
    tables = conn.execute(_PRESENT, {"names": [*SHARDED]})
    return Layout(
        conn.execute(_SHARDS, {"name": channels.name}).scalar_one(),
        [table.name for table in tables if not table.is_sharded],
        [node.name for node in conn.execute(_NODES) if node.shouldhaveshards],
    )


def workers(conn: Connection) -> list[Worker]:
    """This asks each of them."""
    return [*map(Worker._make, conn.execute(_WORKERS, {"name": channels.name}))]


def left_on_the_coordinator(conn: Connection) -> list[str]:
    """The tables that are sharded, and whose old rows have not been removed since."""
    tables = conn.execute(_PRESENT, {"names": [*SHARDED]})
    return [table.name for table in tables if table.is_sharded and table.has_rows_here]


def plan(conn: Connection, shards: int | None) -> Layout:
    """What `distribute` would do. Raises if it cannot be done here."""
    if not has_citus(conn):
        raise InvalidInputError(
            "This database has no Citus. Install it on every node and run CREATE EXTENSION citus "
            "in this database on each: see docs/sharding.md."
        )
    if not conn.scalar(select(func.citus_is_coordinator())):
        raise InvalidInputError("This is a worker of the cluster. Give the coordinator's URL.")
    if not any(node.is_coordinator for node in conn.execute(_NODES)):
        raise InvalidInputError(
            "The cluster does not know its coordinator's address. Run this there first: "
            "SELECT citus_set_coordinator_host('HOST', PORT)"
        )
    found = layout(conn)
    if not found.workers:
        raise InvalidInputError(
            "The cluster has no workers. Add each with: SELECT citus_add_node('HOST', PORT)"
        )
    if shards and found.shards not in (0, shards):
        raise InvalidInputError(
            f"The store has {found.shards} shards already. To change that, run: SELECT "
            f"alter_distributed_table('{channels.name}', shard_count => {shards}, "
            "cascade_to_colocated => true)"
        )
    usual = int(conn.execute(select(func.current_setting("citus.shard_count"))).scalar_one())
    unsharded = found.unsharded if found.shards else [*SHARDED]  # an empty store has no tables yet
    return Layout(found.shards or shards or usual, unsharded, found.workers)


def distribute(conn: Connection, shards: int | None) -> Layout:
    """Shard the tables that are not yet, in the caller's transaction."""
    wanted = plan(conn, shards)
    if wanted.unsharded:
        usual_wait = conn.scalar(select(func.current_setting("lock_timeout")))
        conn.execute(select(func.set_config("lock_timeout", _LOCK_WAIT, True)))
        conn.exec_driver_sql(f"LOCK TABLE {', '.join([keys.name, *wanted.unsharded])}")
        conn.execute(select(func.set_config("lock_timeout", usual_wait, True)))
        _shard(conn, wanted)
    return wanted


def prepare_migration(conn: Connection) -> None:
    """Citus changes a view only in a transaction that keeps to one connection for each worker."""
    if has_citus(conn):
        conn.execute(select(func.set_config("citus.multi_shard_modify_mode", "sequential", True)))


def follow_migration(conn: Connection) -> None:
    """On a distributed store, shard the tables that a migration has just added."""
    if has_citus(conn) and (found := layout(conn)).shards and found.unsharded:
        _shard(conn, found)


def _shard(conn: Connection, wanted: Layout) -> None:
    def call(expression: str, **values: object) -> None:
        conn.execute(text(f"SELECT {expression}"), values)

    # These change together with rows on a worker, as when a channel is made or a fact's source is
    # deleted. Citus commits the two as one only if it manages both tables.
    for name in (keys.name, facts.name):
        if not conn.scalar(_IS_MANAGED, {"name": name}):
            call("citus_add_local_table_to_metadata(to_regclass(:name))", name=name)
    for name in wanted.unsharded:
        placing = (
            f"shard_count => {wanted.shards:d}, colocate_with => 'none'"
            if name == channels.name
            else f"colocate_with => '{channels.name}'"
        )
        call(
            f"create_distributed_table(to_regclass(:name), :column, {placing})",
            name=name,
            column=SHARDED[name],
        )
    # Citus copies the rows and leaves the originals, where no erasure would reach them.
    for name in left_on_the_coordinator(conn):
        call("truncate_local_data_after_distributing_table(to_regclass(:name))", name=name)


def install_function(conn: Connection) -> None:
    """Make `history_append` if it is missing, and have a cluster run it on its channel's worker.

    Citus cannot do that in the transaction of `distribute`.
    """
    if conn.dialect.name != "postgresql":
        return
    prepare_migration(conn)
    function.create_if_missing(conn)
    if has_citus(conn) and layout(conn).shards:
        # A worker's session does not have our search path.
        schema = conn.scalar(select(func.quote_ident(func.current_schema())))
        conn.exec_driver_sql(f"ALTER FUNCTION {function.SIGNATURE} SET search_path TO {schema}")
        conn.exec_driver_sql(
            f"SELECT create_distributed_function('{function.SIGNATURE}', 'channel', "
            f"colocate_with => '{channels.name}')"
        )


def read_each_worker_once(conn: Connection) -> None:
    """Keep this transaction to one connection, and so to one snapshot, on each worker."""
    if conn.dialect.name == "postgresql":  # a server without Citus ignores the setting
        conn.execute(select(func.set_config("citus.max_adaptive_executor_pool_size", "1", True)))
