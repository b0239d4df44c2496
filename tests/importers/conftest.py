import json

import pytest

from store.importers.opening import read_target
from store.importers.options import Options
from store.importers.targets import ImportPath


class Read:
    """What the readers made of a file, with no store."""

    def __init__(self, path, **options):
        reading = read_target(ImportPath.of(path), Options(**options))
        self.entries = list(reading.entries)
        self.said = [(entry.body.role, entry.body.text) for entry in self.entries]
        self.texts = [text for _, text in self.said]
        self.channels = list(dict.fromkeys(entry.channel for entry in self.entries))
        self.times = [entry.at and f"{entry.at:%Y-%m-%d %H:%M}" for entry in self.entries]
        self.calls = [call.name for entry in self.entries for call in entry.body.calls]
        self.shape, self.skipped = "; ".join(sorted(reading.shapes)), dict(reading.skipped)
        self.notes, self.headings = " ".join(reading.notes), reading.headings


@pytest.fixture
def save(tmp_path):
    """Writes text as it is, and anything else as JSON."""

    def write(content, name="saved.json"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return path

    return write


@pytest.fixture
def read_path():
    return Read


@pytest.fixture
def read(save):
    return lambda content, name="saved.json", **options: Read(save(content, name), **options)
