"""Keeping the history away from the roles that a hosted PostgreSQL opens to the web.

Supabase serves the schema `public` over HTTP, as the role `anon` to anybody and as `authenticated`
to anybody who has signed up. By default it grants both every right on each new table and view.
"""

from sqlalchemy import Connection, text

from store.models import Model

VIEWS = [f"history_{name}" for name in ("log", "usage", "tools", "daily", "dms", "conversations")]
NOT_IN_MODELS = ["history_search", "history_facts", *VIEWS]

_WEB_ROLES = ["anon", "authenticated"]
_OURS = """
    FROM unnest(CAST(:names AS text[])) AS name
    JOIN pg_class AS relation ON relation.oid = to_regclass(name)
    JOIN pg_roles AS role ON rolname = ANY(CAST(:roles AS text[])) AND role.oid <> relowner
"""


def close_to_the_web(conn: Connection) -> None:
    """Take back what those roles were granted. Only the owner of a table can."""
    if conn.dialect.name == "postgresql":
        owned = f"SELECT rolname, array_agg(name) {_OURS} WHERE pg_has_role(relowner, 'USAGE')"
        for role, names in conn.execute(text(f"{owned} GROUP BY rolname"), _parameters()).all():
            conn.exec_driver_sql(f"REVOKE ALL ON {', '.join(names)} FROM {role}")


def open_to_the_web(conn: Connection) -> dict[str, list[str]]:
    """The tables and views that each of those roles can read, by whatever grant."""
    query = f"""
        SELECT rolname, array_agg(name ORDER BY name) {_OURS}
        WHERE relkind <> 'S' AND has_any_column_privilege(role.oid, relation.oid, 'SELECT')
        GROUP BY rolname ORDER BY rolname
    """
    return dict(conn.execute(text(query), _parameters()).all())


def _parameters() -> dict[str, list[str]]:
    names = [
        *Model.metadata.tables,
        *NOT_IN_MODELS,
        "history_alembic_version",
        "history_keys_id_seq",
    ]
    return {"names": names, "roles": _WEB_ROLES}
