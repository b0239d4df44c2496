"""Hostile attachments in any form and place give a valid request for every provider."""

import base64
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from store import SyncHistoryStore
from tests.support import model_server as stub
from tests.support import rules
from tests.support.media import HEIC, SVG, block, bomb, encoded, noise, pdf, png, saved
from tests.support.rules.media import PDF, size_of

_SMALL = noise(24, 16)
FILES = [
    *(saved(_SMALL, format) for format in ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")),
    *(saved(_SMALL.convert(mode), "PNG") for mode in ("1", "P", "LA", "RGBA")),
    saved(_SMALL, "GIF", save_all=True, append_images=[noise(24, 16, 1)]),
    *(png(1, 8001), png(150, 150), bomb(10_000), pdf(), pdf(60), pdf(password="x")),
    *(HEIC, SVG, b"RIFF\x24\x00\x00\x00WAVEfmt ", b"plain words", b" ", b""),
]
TYPES = [
    *(f"image/{kind}" for kind in ("png", "jpg", "gif", "heic", "svg+xml", "PNG; q=1")),
    *(PDF, PDF, "text/plain", "audio/wav", "application/octet-stream"),
]
SPELLINGS = [
    *(encoded, encoded, encoded),
    lambda content: base64.urlsafe_b64encode(content).decode().rstrip("="),
    lambda content: base64.encodebytes(content).decode(),
    lambda content: encoded(content[: len(content) * 2 // 3]),
    lambda content: f"{encoded(content)}é",
]
numbers = itertools.count()


@st.composite
def attachments(draw):
    format = draw(st.sampled_from(["anthropic", "openai", "responses", "gemini", "bedrock", "mcp"]))
    data = draw(st.sampled_from(SPELLINGS))(draw(st.sampled_from(FILES)))
    return [block(data, draw(st.sampled_from(TYPES)), format)] * draw(
        st.sampled_from([1, 1, 1, 21])
    )


histories = st.lists(
    st.tuples(st.sampled_from(["user", "user", "tool", "assistant"]), attachments()),
    min_size=1,
    max_size=5,
)
limits = st.fixed_dictionaries(
    {"max_tokens": st.sampled_from([600, 8000, 10**6])},
    optional={"max_bytes": st.sampled_from([20_000, 100_000]), "media": st.booleans()},
)


@pytest.fixture(scope="module")
def history():
    with SyncHistoryStore(":memory:") as store:
        yield store


def check_history(history, said, limits):
    channel = next(numbers)
    history.add(channel, "Look")
    for role, content in said:
        if role == "tool":
            history.add(channel, [stub.tool_use("t")], role="assistant")
            added = history.add_tool_result(channel, "t", content)
        else:
            added = history.add(channel, content, role=role, author="Alice")
        assert history.recent(channel, 1) == [added]
    context, again = (history.context(channel, **limits) for _ in range(2))
    rules.check_context(context)
    assert context.tokens <= limits["max_tokens"]
    for format in rules.FORMATS:
        request = getattr(context, f"for_{format}")()
        assert request == getattr(again, f"for_{format}")()
        assert "history-media:" not in str(request)
        assert size_of(request) <= limits.get("max_bytes", 10**9)


@settings(max_examples=10)
@given(histories, limits)
def test_every_request_is_valid(history, said, limits):
    check_history(history, said, limits)


@pytest.mark.slow
@settings(max_examples=150)
@given(histories, limits)
def test_many_more_requests_are_valid(history, said, limits):
    check_history(history, said, limits)
