"""Things that happen to a PostgreSQL server of our own, and what stands in front of one."""

import asyncio
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

from tests.support import postgres as pg

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def frozen(server):
    """Connections are accepted and never answered, as when a host drops off the network."""
    postmaster = int((server.data / "postmaster.pid").read_text().split()[0])
    clients = "backend_type = 'client backend' and pid <> pg_backend_pid()"
    sessions = pg.query(server.url, f"select pid from pg_stat_activity where {clients}")
    pids = [postmaster, *(pid for (pid,) in sessions)]

    def send(number):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


@contextlib.contextmanager
def read_only(server):
    def switch(state):
        pg.query(server.url, f"alter system set default_transaction_read_only = {state}")
        pg.query(server.url, "select pg_reload_conf()")
        wait_until(lambda: pg.query(server.url, "show transaction_read_only") == [(state,)])

    switch("on")
    try:
        yield
    finally:
        switch("off")


class Standby(pg.Server):
    def __init__(self, primary):
        super().__init__(**primary.settings)
        self.primary = primary

    def create(self):
        self.run("pg_basebackup", "-d", self.primary.url, "-D", self.data, "-RN", "-cfast")

    def make_synchronous(self):
        pg.query(self.primary.url, "alter system set synchronous_standby_names = '*'")
        pg.query(self.primary.url, "select pg_reload_conf()")
        state = "select sync_state from pg_stat_replication"
        wait_until(lambda: pg.query(self.primary.url, state) == [("sync",)])

    def promote(self):
        self.run("pg_ctl", "promote", "-w", "-D", self.data)


@contextlib.contextmanager
def pgbouncer(server, folder: Path, password=None):
    """The port of a pooler in transaction mode, which shares two connections among all."""
    port, users = pg.free_port(), folder / "users.txt"
    users.write_text(f'"postgres" "{password}"\n')
    settings = folder / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = {'scram-sha-256' if password else 'any'}\nauth_file = {users}\n"
        "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
    )

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([PGBOUNCER, "-q", settings], user=pg.USER) as process:
        try:
            wait_until(listening)
            yield port
        finally:
            process.kill()


class Relay:
    """Passes traffic on. After `lose_answer_to(marker)`, it hangs up on the next such request."""

    def __init__(self, server):
        self._server = server
        self._marker = None
        self._tasks = []

    def lose_answer_to(self, marker):
        self._marker = marker

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._listener.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *error):
        self._listener.close()
        await asyncio.gather(*self._tasks)

    async def _serve(self, from_client, to_client):
        self._tasks.append(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._server.port)
        doomed = False

        async def pump(source, sink):
            nonlocal doomed
            with contextlib.closing(sink), contextlib.suppress(ConnectionError):
                while (data := await source.read(65536)) and not doomed:
                    if sink is to_server and self._marker and self._marker in data:
                        doomed, self._marker = True, None
                    sink.write(data)

        await asyncio.gather(pump(from_client, to_server), pump(from_server, to_client))
