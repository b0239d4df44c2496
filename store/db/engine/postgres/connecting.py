"""Opening one asyncpg connection."""

import ssl
from typing import Any

import asyncpg

from store.db.engine.postgres.url import PostgresAddress, SystemTrust
from store.errors import InvalidInputError


class _PooledConnection(asyncpg.Connection):
    """Behind a pooler, a statement with a name would stay on some other server connection."""

    async def prepare(self, query: str, **options: Any) -> Any:
        options["name"] = ""
        return await super().prepare(query, **options)


async def connect(address: PostgresAddress, dsn: str, seconds: float) -> "asyncpg.Connection[Any]":
    """Connect to one of the address's hosts. Errors of the network and server are asyncpg's."""
    tls = _tls(address.system_trust) if address.system_trust else None
    try:
        return await asyncpg.connect(
            dsn,
            ssl=tls,
            timeout=seconds,
            connection_class=_PooledConnection if address.pgbouncer else asyncpg.Connection,
            statement_cache_size=0 if address.pgbouncer else 200,
            max_cached_statement_lifetime=0,  # which would keep a timer for each
        )
    except ssl.SSLError:
        raise
    except (ValueError, OverflowError):  # its text may quote the password
        raise InvalidInputError(
            "The PostgreSQL URL is malformed. Check its hosts, ports and options. "
            "To verify a server, give sslrootcert=FILE or sslrootcert=system."
        ) from None


def _tls(trust: SystemTrust) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["postgresql"])
    if trust.certificate:
        try:
            context.load_cert_chain(trust.certificate, trust.key, lambda: trust.key_password)
        except OSError as error:
            raise InvalidInputError(f"sslcert or sslkey cannot be loaded: {error}") from None
    return context
