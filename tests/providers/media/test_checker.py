"""The checker refuses the attachments that the providers refuse."""

import base64

import pytest

from tests.support import rules
from tests.support.media import SVG, block, bomb, encoded, noise, pdf, png, saved
from tests.support.rules.media import PDF

MOVING = saved(noise(4, 4), "GIF", save_all=True, append_images=[noise(4, 4, 1)])


def request(format, *files):
    if format == "ollama":
        return [{"role": "user", "content": "See", "images": [encoded(c) for c, _ in files]}]
    blocks = [block(content, type, format) for content, type in files]
    if format == "interactions":
        return [{"type": "user_input", "content": blocks}]
    for number, each in enumerate(blocks):
        each.get("document", {})["name"] = str(number)
    words = [{"text": "See"}] * (format == "bedrock")
    return [{"role": "user", "parts" if format == "gemini" else "content": words + blocks}]


@pytest.mark.parametrize("format", rules.FORMATS)
def test_a_bad_image_is_refused_in_every_format(format):
    rules.check(format, request(format, (png(), "image/png")))
    for content, rule in ((SVG, "PNG"), (png(99, 99)[:-99], "decoded"), (png(1, 8001), "8,000")):
        with pytest.raises(rules.Rejected, match=rule):
            rules.check(format, request(format, (content, "image/png")))


def test_each_providers_own_limits_are_held():
    image = png(), "image/png"
    for format, files, rule in (
        ("anthropic", [(png(), "image/jpeg")], "true type"),
        ("anthropic", [(png() + bytes(3_750_000), "image/png")], "image is within"),
        ("anthropic", [image] * 20 + [(bomb(2001), "image/png")], "2,000"),
        ("anthropic", [(pdf(51), PDF)] * 2, "pages"),
        ("openai", [(MOVING, "image/gif")], "animated"),
        ("openai", [(base64.urlsafe_b64encode(png()).decode(), "image/png")], "alphabet"),
        ("responses", [(pdf(password="x"), PDF)], "can be opened"),
        ("gemini", [(png() + bytes(5_100_000), "image/png")] * 3, "request is within"),
        ("gemini", [(b"PK", "application/zip")], "listed"),
        ("bedrock", [image] * 21, "images"),
        ("bedrock", [(pdf(), PDF)] * 6, "five"),
        ("ollama", [(MOVING, None)], "GIF"),
    ):
        with pytest.raises(rules.Rejected, match=rule):
            rules.check(format, request(format, *files))
