"""A PostgreSQL URL, read as libpq reads it, and as hosting services and other drivers write it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlencode

from store.errors import InvalidInputError

# Small hosted databases allow about 20 connections, and the application needs some of them.
_POOL_SIZE = 12
_LARGEST_POOL = 1000
# What hosting services add for other drivers. asyncpg would pass them on as server settings.
_IGNORED = {
    "connect_timeout",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "pool_mode",
    "pool_timeout",
    "prepared_statement_cache_size",
    "socket_timeout",
    "sslcompression",
    "sslsni",
    "statement_cache_size",
    "supa",
    "tcp_user_timeout",
    "uselibpqcompat",
    "workaround",
}
_SYNONYMS = {
    "ssl": "sslmode",
    "currentSchema": "search_path",
    "database": "dbname",
    "connection_limit": "pool_size",
}
# Protection that libpq gives and asyncpg cannot. A password must not be sent without it.
_UNSUPPORTED = ("require_auth", "requirepeer", "requiressl", "sslcertmode", "sslcrldir")
_YES = ("1", "true", "yes", "on")
_SSL_MODES = {"true": "require", "1": "require", "no-verify": "require", "false": "disable"}
_MIXED_CASE = re.compile(r'[^"]*[A-Z][^"]*')
_HOST_AND_PORT = re.compile(r"(\[[^\]]+\]|[^:\[\]]*)(?::(\d{0,5}))?")


class SystemTrust(NamedTuple):
    """Verify the server by the system's certificates, and show it ours if we have one."""

    certificate: str | None
    key: str | None
    key_password: str


@dataclass(frozen=True)
class PostgresAddress:
    name: str
    dsns: tuple[str, ...] = field(repr=False)  # one for each host
    pgbouncer: bool
    pool_size: int
    system_trust: SystemTrust | None = field(repr=False)


def parse(rest: str) -> PostgresAddress:
    """`rest` follows the `://`. As in libpq, an option overrides the part of the URL before it."""
    # People paste passwords unescaped, so the last @ before the options ends the credentials.
    before_options = re.split(r"(?<=/)[^/@]*\?\w+=|\?(?=\w+=[^@]*$)", rest)[0]
    credentials = before_options.rpartition("@")[0]
    place, _, query = rest.removeprefix(f"{credentials}@").partition("?")
    listed, _, database = place.partition("/")
    user, _, password = credentials.partition(":")
    parts = {"user": user, "password": password, "dbname": database}
    options = {name: unquote(part) for name, part in parts.items() if part} | _options(query)

    pgbouncer = options.pop("pgbouncer", "").lower() in _YES
    pool_size = _pool_size(options.pop("pool_size", str(_POOL_SIZE)))
    hosts = _hosts(listed, options)
    if len(hosts) > 1:
        options.setdefault("target_session_attrs", "read-write")
    _enforce_protection(options, hosts)
    system_trust = _system_trust(options)
    if port := options.pop("port", None):  # of the default host
        options["port"] = port.partition(",")[0]
    path = f"/{options['dbname']}" if "dbname" in options else ""
    return PostgresAddress(
        name=f"postgresql://{','.join(hosts)}{path}",
        dsns=tuple(f"postgresql://{host}?{urlencode(options)}" for host in hosts),
        pgbouncer=pgbouncer,
        pool_size=pool_size,
        system_trust=system_trust,
    )


def _options(query: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        # A plus is a plus to libpq. In `options` it can only be a form encoder's space.
        name, value = (
            unquote(name),
            unquote(value.replace("+", " ") if name == "options" else value),
        )
        if not value or name in _IGNORED:
            continue
        if name in ("host", "port") and name in options:  # SQLAlchemy's way to list hosts
            options[name] += f",{value}"
        elif name == "schema":  # a name, which search_path would fold to lower case
            options.setdefault("search_path", _quoted(value))
        elif name in _SYNONYMS:
            options.setdefault(_SYNONYMS[name], value)
        else:
            options[name] = value
    if mode := options.get("sslmode"):
        options["sslmode"] = _SSL_MODES.get(mode, mode)
    return options


def _quoted(schemas: str) -> str:
    """Each name as written, and then in lower case, as CREATE SCHEMA makes it without quotes."""
    names = [name.strip() for name in schemas.split(",")]
    return ",".join(f'"{name}",{name}' if _MIXED_CASE.fullmatch(name) else name for name in names)


def _pool_size(text: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,4}", text) and 1 <= int(text) <= _LARGEST_POOL):
        raise InvalidInputError(f"pool_size must be a whole number from 1 to {_LARGEST_POOL}.")
    return int(text)


def _hosts(listed: str, options: dict[str, str]) -> list[str]:
    """Each host with its port, as a URL has them. Takes them out of the options."""
    written = [_host_and_port(each) for each in listed.split(",")]
    hosts, ports = [unquote(host) for host, _ in written], [port for _, port in written]
    if "hostaddr" in options:
        if any(hosts) or "host" in options:
            raise InvalidInputError("hostaddr beside a host is not supported. Give one of the two.")
        options["host"] = options.pop("hostaddr")
    if "port" in options:
        ports = options.pop("port").split(",")
    if "host" in options:
        hosts = options.pop("host").split(",")
    if len(ports) == 1 or not any(ports):
        ports = ports[:1] * len(hosts)
    if len(ports) != len(hosts) or not all(re.fullmatch(r"\d{0,5}", port) for port in ports):
        raise InvalidInputError("port must be one number, or one for each host.")
    if hosts == [""] and ports[0]:
        options["port"] = ports[0]
    return [_in_url(host, port) for host, port in zip(hosts, ports, strict=True)]


def _in_url(host: str, port: str) -> str:
    if host.startswith("/"):  # a socket's folder, which on Cloud SQL has colons
        host = quote(host, safe="")
    elif host.count(":") > 1 and "[" not in host:
        host = f"[{host}]"
    else:
        host, own_port = _host_and_port(host)
        port = own_port or port
    return f"{host}:{port}" if host and port else host


def _host_and_port(text: str) -> tuple[str, str]:
    # What stands where a port should may be a password, so the error must not quote it.
    if not (match := _HOST_AND_PORT.fullmatch(text)):
        raise InvalidInputError(
            "The PostgreSQL URL is malformed. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "and percent-encode the password."
        )
    return match[1], match[2] or ""


def _enforce_protection(options: dict[str, str], hosts: list[str]) -> None:
    """Never connect with less protection than the URL, or libpq's variables, ask for."""
    instead = "Use sslmode=verify-full, with sslrootcert=system or a file."
    for name in _UNSUPPORTED:
        if name in options:
            raise InvalidInputError(f"The option {name} is not supported. {instead}")
    if _is_required(options, "gssencmode", "PGGSSENCMODE"):
        raise InvalidInputError(f"gssencmode=require is not supported. {instead}")
    if not _is_required(options, "channel_binding", "PGCHANNELBINDING"):
        return
    if options.get("sslmode") == "disable" or any(h.startswith("%2F") or not h for h in hosts):
        raise InvalidInputError("channel_binding=require needs TLS, and a host that is no socket.")
    # asyncpg has no channel binding. To verify the server keeps out a man in the middle too.
    options["sslmode"] = "verify-full"
    if not (os.environ.get("PGSSLROOTCERT") or _has_own_root()):
        options.setdefault("sslrootcert", "system")


def _is_required(options: dict[str, str], name: str, variable: str) -> bool:
    value = options.pop(name, None) or os.environ.get(variable) or "prefer"
    if value not in ("disable", "prefer", "require"):
        raise InvalidInputError(f"{name} must be disable, prefer or require.")
    return value == "require"


def _has_own_root() -> bool:
    return Path(os.path.expanduser("~/.postgresql/root.crt")).is_file()  # noqa: PTH111


def _system_trust(options: dict[str, str]) -> SystemTrust | None:
    """asyncpg would take `system` for a file's name."""
    if options.get("sslrootcert", os.environ.get("PGSSLROOTCERT")) != "system":
        return None
    options.pop("sslrootcert", None)
    for name in ("sslcrl", "ssl_min_protocol_version", "ssl_max_protocol_version"):
        if name in options:
            raise InvalidInputError(f"The option {name} needs sslrootcert=FILE.")
    return SystemTrust(
        options.pop("sslcert", os.environ.get("PGSSLCERT")),
        options.pop("sslkey", os.environ.get("PGSSLKEY")),
        options.pop("sslpassword", ""),
    )
