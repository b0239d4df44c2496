"""The viewer when its database is replaced, or stops answering."""

import os
import shutil

import pytest

from store import SyncHistoryStore
from tests.db.engine import servers
from tests.support.viewer import get, listed, serving


@pytest.mark.parametrize("replace", [os.replace, shutil.copyfile])
def test_a_file_that_is_replaced_by_a_backup_is_shown(tmp_path, replace):
    for name in ("live", "backup"):
        with SyncHistoryStore(tmp_path / name) as history:
            history.add(name, "hi")
    with serving(tmp_path / "live") as address:
        assert get(address("/search", q="hi")).status == 200  # which writes to the index
        assert listed(address()) == ["live"]
        replace(tmp_path / "backup", tmp_path / "live")
        assert listed(address()) == ["backup"]


@pytest.mark.slow
def test_a_frozen_server_is_reported_by_the_quick_first_query(server, server_url, monkeypatch):
    monkeypatch.setattr("store.viewer.site._FIRST_QUERY_TIMEOUT", 2)
    with SyncHistoryStore(server_url) as history:
        history.add("c", "hi")
    with serving(server_url) as address:
        with servers.frozen(server):
            page = get(address("/conversation", channel="c"))  # the client gives up after a minute
        assert (page.status, "could not be read" in page.text) == (503, True)
        assert listed(address()) == ["c"]
