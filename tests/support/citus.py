"""Running the PostgreSQL tests on a Citus cluster.

Point HISTORY_STORE_TEST_POSTGRES at the coordinator of a cluster that has two workers or more, and
set HISTORY_STORE_TEST_CITUS=1. Each test then gets a database of its own on every node, with a
store that is distributed already.
"""

import contextlib
import os
from collections import defaultdict
from urllib.parse import urlsplit

from store.cli import main
from tests.support import postgres
from tests.support.postgres import query

SWITCH = "HISTORY_STORE_TEST_CITUS"
SHARDS = 4
# A database cannot be copied or dropped while it is in use, and Citus keeps reconnecting to each.
_NO_MORE_SESSIONS = "ALTER DATABASE {} ALLOW_CONNECTIONS false"

# These tests are left out on a cluster, for these reasons.
CANNOT_APPLY = {
    "test_a_message_that_is_refused_fails_alone_and_is_not_quoted": "It needs a trigger",
    "test_a_verb_that_fails_leaves_the_transaction_usable": "It needs a unique index across shards",
    "test_a_query_and_a_bot_do_not_wait_for_each_other": "A cursor starts at its first fetch",
    "test_filters_use_an_index": "Each shard is so small that the planner reads it whole",
    "test_the_upgrade_fills_the_new_columns": "It goes back to a schema that cannot be sharded",
    "test_attachments_move_to_where_a_new_write_puts_them": "It goes back to that schema too",
    "test_a_context_reads_little_of_a_long_channel_under_any_plan": "The workers do the reading",
    "test_distribute_needs_citus": "Citus is there",
}

# These are about what comes before `distribute`, such as an upgrade from the last release. They get
# a database that has Citus and no tables.
START_EMPTY = {
    "test_a_connection_to_another_database_is_refused",
    "test_a_database_with_nothing_to_import_says_what_it_is",
    "test_a_process_killed_in_a_migration_leaves_the_store_usable",
    "test_an_upgrade_keeps_grants_and_an_analysts_own_views",
    "test_a_stored_database_opens_whole_and_takes_writes",
    "test_an_upgrade_that_is_killed_leaves_the_old_database_whole",
    "test_a_person_is_erased_whole_and_nobody_else",
    "test_every_field_is_as_that_release_exported_it",
    "test_replies_are_linked_to_their_questions",
    "test_migrate_creates_the_schema",
    "test_migrations_build_what_the_models_declare_and_leave_the_rest_alone",
    "test_the_last_release_can_change_no_channel_after_the_upgrade",
    "test_what_was_erased_before_the_upgrade_stays_counted_and_apart",
    "test_without_migrate_the_schema_is_only_checked",
}


def is_on():
    return bool(os.environ.get(SWITCH))


def select_tests(config, items):
    """Deselect the tests that need a cluster where there is none, and the reverse."""

    def applies(item):
        if is_on():
            return item.originalname not in CANNOT_APPLY
        return not item.get_closest_marker("citus")

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


def node_urls(url):
    """The URL of the same database on each node, the coordinator first."""
    parts = urlsplit(url)
    user = parts.netloc.rpartition("@")[0]
    nodes = query(url, "SELECT nodename, nodeport FROM pg_dist_node ORDER BY groupid")
    return [parts._replace(netloc=f"{user}@{host}:{port}").geturl() for host, port in nodes]


def join(urls):
    """Make a cluster of a database that each of these nodes has. The first is the coordinator."""
    for url in urls:
        query(url, "CREATE EXTENSION citus")
    for place, at in enumerate(map(urlsplit, urls)):
        function = "citus_add_node" if place else "citus_set_coordinator_host"
        query(urls[0], f"SELECT {function}('{at.hostname}', {at.port})")


def server(**settings):
    """A server of our own that can join a cluster. Use it in `with`."""
    ours = {
        "shared_preload_libraries": "citus",
        "citus.enable_statistics_collection": "off",
        "citus.local_hostname": "127.0.0.1",
        "citus.node_conninfo": "sslmode=disable",
        "wal_level": "logical",  # so that shards move while they are written to
    }
    return postgres.Server(**ours, **settings)


def channels_by_port(url):
    """The keys of the channels on each worker."""
    placed = """
        SELECT nodeport, key FROM history_keys JOIN pg_dist_shard_placement
        ON shardid = get_shard_id_for_distribution_column('history_channels', id)
    """
    found = defaultdict(set)
    for port, key in query(url, placed):
        found[port].add(key)
    return found


class Cluster(postgres.Cluster):
    """Citus leaves it to its operator to create a database on every node."""

    def __init__(self, url):
        super().__init__(url)
        self._nodes = node_urls(url)
        self._closed = set()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._empty = stack.enter_context(self._on_every_node())
            join(self._urls(self._empty))
            self._distributed = stack.enter_context(self._on_every_node(like=self._empty))
            assert main(["distribute", "--db", self._distributed, "--shards", str(SHARDS)]) == 0
            self._templates = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._templates.close()

    def database(self, like=None):
        starts_empty = any(
            test in os.environ.get("PYTEST_CURRENT_TEST", "") for test in START_EMPTY
        )
        return self._on_every_node(like or (self._empty if starts_empty else self._distributed))

    def undistributed(self):
        return self._on_every_node(self._empty)

    @contextlib.contextmanager
    def _on_every_node(self, like=None):
        name = postgres.new_name()
        if like and like not in self._closed:
            self._closed.add(like)
            for node in self._nodes:
                _close(node, urlsplit(like).path[1:])
        with contextlib.ExitStack() as stack:
            for node in self._nodes:
                stack.enter_context(postgres.Cluster(node).database(like, name))
            for node in self._nodes:
                stack.callback(query, node, _NO_MORE_SESSIONS.format(name))
            yield urlsplit(self.url)._replace(path=f"/{name}").geturl()

    def _urls(self, url):
        return [urlsplit(node)._replace(path=urlsplit(url).path).geturl() for node in self._nodes]


def _close(node, database):
    query(node, _NO_MORE_SESSIONS.format(database))
    sessions = f"pg_stat_activity WHERE datname = '{database}'"
    query(node, f"SELECT pg_terminate_backend(pid, 5000) FROM {sessions}")
