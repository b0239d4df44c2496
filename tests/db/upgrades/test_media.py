"""A database from before attachments had their own table."""

import base64
import json

import pytest
from alembic import command as alembic
from alembic.config import Config

from store import SyncHistoryStore
from tests.support import model_server as stub
from tests.support import programs, rules
from tests.support.media import SVG, block, encoded, pdf, png
from tests.support.rules.media import PDF

FORMATS = ("anthropic", "openai", "responses")
LOOKALIKE = block(png(seed=9))
CONTENTS = [
    *(("user", [block(png(), format=format)]) for format in FORMATS),
    *(("user", [block(pdf(3), PDF, format)]) for format in FORMATS),
    *(("user", [block(b"a,b", "text/csv", format)]) for format in FORMATS),
    (
        "user",
        [block(base64.encodebytes(png()).decode()), block('no "64" é'), block(SVG), block("")],
    ),
    ("user", [block(b"RIFF", "audio/wav", "openai")]),
    ("user", [{"type": "input_file", "filename": "a.pdf", "file_data": encoded(pdf())}]),
    ("assistant", [stub.tool_use("t1") | {"input": LOOKALIKE}]),
    ("tool", [{"type": "tool_result", "tool_use_id": "t1", "content": [block(png(seed=1))]}]),
    ("assistant", [{"type": "image_generation_call", "id": "i", "result": encoded(png(seed=2))}]),
]


@pytest.mark.slow
def test_attachments_move_to_where_a_new_write_puts_them(sync, url, sql, monkeypatch):
    def stored():
        tables = ("blocks FROM history_messages", "digest, data FROM history_media")
        tables += ("seq, digest FROM history_message_media",)
        return [sorted(sql(f"SELECT channel_id, {table}")) for table in tables]

    for channel in ("a", "b"):
        for role, content in CONTENTS:
            sync.add(channel, content, role=role)
    sync.close()
    written = stored()
    monkeypatch.setenv("HISTORY_STORE_URL", url)
    alembic.downgrade(Config(programs.ROOT / "alembic.ini"), "0003")
    inline = sql("SELECT role, blocks FROM history_messages ORDER BY channel_id, seq")
    assert [(role, json.loads(blocks)) for role, blocks in inline] == CONTENTS * 2

    with SyncHistoryStore(url) as history:
        assert [(m.role, m.content) for m in history.messages()] == CONTENTS * 2
        rules.check_context(history.context("a", max_tokens=10**6))
    assert stored() == written


def test_a_pdf_that_an_earlier_release_counted_counts_by_its_pages(sync, sql):
    sync.add("c", [block(pdf(10), PDF)])
    sql("UPDATE history_messages SET tokens = 3000")
    assert sync.context("c", max_tokens=10**6).tokens == 23_004
