import json
from datetime import UTC, datetime, timedelta

from store.transfer import import_file


def test_an_imported_call_with_no_time_counts_against_no_cap(sync, tmp_path):
    now = datetime.now(UTC)
    usage = {"input_tokens": 100, "output_tokens": 10}
    reply = {"model": "claude-sonnet-4-5", "content": "Six.", "usage": usage}
    entries = [
        {"type": "user", "message": {"content": "Tide?"}},
        {"type": "assistant", "message": reply},
        {"type": "assistant", "message": reply, "timestamp": now.isoformat()},
    ]
    lines = (json.dumps(e | {"sessionId": "s", "uuid": f"u{n}"}) for n, e in enumerate(entries))
    (path := tmp_path / "session.jsonl").write_text("\n".join(lines))
    import_file(sync, path)
    sync.add_usage("s", usage, model="claude-sonnet-4-5")

    assert sync.stats().turns == 3
    assert sync.stats(since=now - timedelta(days=1)).turns == 2
    assert sync.stats("s", until=now + timedelta(days=1)).turns == 2
