"""Whatever was attached, the request is one that its provider takes."""

import base64
import json
from datetime import UTC, datetime, timedelta
from io import BytesIO
from itertools import pairwise

import pytest
from PIL import Image

from store import BudgetError, InvalidInputError
from store.db.messages import media as stored_media
from store.providers.media import pictures
from store.providers.parts import UNSHOWN
from tests.support import model_server as stub
from tests.support import rules
from tests.support.media import HEIC, SVG, block, bomb, encoded, noise, pdf, png, saved
from tests.support.rules.media import PDF, attachments_in, size_of

ROOMY = {"max_tokens": 10**6}


def sent(context, format="anthropic"):
    request = getattr(context, f"for_{format}")()
    rules.check(format, request, may_end_with_reply=True)
    return list(attachments_in(request))


def sent_to_all(context):
    return {format: sent(context, format) for format in rules.FORMATS}


def opened(content):
    return Image.open(BytesIO(content))


def is_a_note(context):
    rules.check_context(context)
    return not any(sent_to_all(context).values()) and UNSHOWN in str(context.for_anthropic())


def take_screenshot(history, id, content):
    history.add("c", [stub.tool_use(id)], role="assistant")
    history.add_tool_result("c", id, [block(content)])


@pytest.fixture
def reads(monkeypatch):
    """The size of each file that is read from the database."""
    sizes, files = [], stored_media._files

    def noted(*arguments):
        for digest, data in files(*arguments):
            sizes.append(len(data))
            yield digest, data

    monkeypatch.setattr(stored_media, "_files", noted)
    return sizes


@pytest.mark.slow
def test_a_7_mb_png_is_shrunk_only_for_those_who_would_refuse_it(sync):
    large = png(1550, 1550)
    sync.add("c", content := [block(large)])
    found = sent_to_all(sync.context("c"))
    assert found["openai"] == found["responses"] == [("image/png", large)]
    [(type, small)] = found["anthropic"]
    assert type == "image/jpeg" and min(opened(small).size) > 1000
    assert found["bedrock"] == found["gemini"] == found["anthropic"]
    assert sync.recent("c")[0].content == content


def test_an_image_that_is_too_tall_is_scaled_down(sync):
    sync.add("c", [block(png(20, 8500), format="openai")])
    for [(_, content)] in sent_to_all(sync.context("c")).values():
        assert opened(content).size == (5, 2000)


@pytest.mark.parametrize("format", ["anthropic", "openai", "responses", "gemini", "bedrock"])
def test_a_jpeg_labelled_as_a_png_goes_under_its_true_type(sync, format):
    jpeg = saved(noise(30, 30), "JPEG")
    sync.add("c", [block(base64.urlsafe_b64encode(jpeg).decode(), "image/png", format)])
    for [(type, content)] in sent_to_all(sync.context("c")).values():
        assert type in ("image/jpeg", None) and content == jpeg


def test_what_cannot_be_decoded_becomes_a_note(sync):
    jpeg = saved(noise(99, 99), "JPEG")
    images = [("image/heic", HEIC), ("image/svg+xml", SVG), ("image/png", SVG), ("image/png", b"")]
    damaged = [("image/png", png(99, 99)[:-999]), ("image/jpeg", jpeg[:-999]), ("image/png", "?")]
    pdfs = [(PDF, pdf()[:60]), (PDF, pdf(password="secret")), ("application/zip", b"PK")]
    for channel, (type, content) in enumerate(images + damaged + pdfs):
        sync.add(channel, [block(content, type)])
        assert is_a_note(sync.context(channel)), channel


def test_other_types_of_image_are_converted_and_look_the_same(sync):
    red, blue = (Image.new("RGB", (40, 20), colour) for colour in ("red", "blue"))
    turned = Image.Exif()
    turned[274] = 6
    cases = [
        (saved(red, "BMP"), (40, 20), (255, 0, 0)),
        (saved(red, "GIF", save_all=True, append_images=[blue]), (40, 20), (255, 0, 0)),
        (saved(red.convert("CMYK"), "JPEG", exif=turned), (20, 40), (255, 0, 0)),
        (saved(Image.new("I;16", (40, 20), 0x8000), "TIFF"), (40, 20), (128, 128, 128)),
    ]
    for channel, (content, size, colour) in enumerate(cases):
        sync.add(channel, [block(content)])
        for [(_, converted)] in sent_to_all(sync.context(channel)).values():
            image = opened(converted).convert("RGB")
            assert (image.size, image.getpixel((5, 5))) == (size, pytest.approx(colour, abs=3))


def test_an_enormous_image_becomes_a_note_without_being_decoded(sync, monkeypatch):
    decoded = []
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", decoded.append)
    for side in (8001, 10_000, 20_000):
        assert sync.add(side, [block(bomb(side))]).tokens < 20
        assert is_a_note(sync.context(side))
    assert not decoded


def test_an_image_is_shrunk_once_and_always_to_the_same_bytes(sync, monkeypatch):
    sync.add("c", [block(saved(noise(30, 30), "BMP"))])
    first = sync.context("c").for_anthropic()
    with monkeypatch.context() as patch:
        patch.setattr(pictures, "_copy", None)
        assert sync.context("c").for_anthropic() == first
    pictures._copies.clear()
    assert sync.context("c").for_anthropic() == first


@pytest.mark.slow
def test_twelve_large_screenshots_leave_the_newest_in_the_request(sync, reads):
    sync.add("c", "Book the flight")
    shots = [png(1000, 1000, seed) for seed in range(12)]
    for number, shot in enumerate(shots):
        take_screenshot(sync, f"t{number}", shot)
    context = sync.context("c", model=stub.CLAUDE, **ROOMY)
    kept = [content for _, content in sent(context)]
    assert size_of(context.for_anthropic()) < 32_000_000
    assert len(kept) >= 5 and kept == shots[-len(kept) :]
    assert len(reads) == len(kept)
    for found in sent_to_all(sync.context("c", **ROOMY)).values():
        assert found[-1][1] == shots[-1]


def test_old_images_go_several_at_a_time_so_that_the_cache_holds(sync):
    sync.add("c", "Book the flight")
    requests = []
    for number in range(30):
        take_screenshot(sync, f"t{number}", shot := png(8, 8, number))
        if number >= 19:
            context = sync.context("c", model=stub.BEDROCK_CLAUDE, **ROOMY)
            assert sent(context, "bedrock")[-1][1] == shot
            requests.append(context.for_bedrock())
    assert sum(later[: len(earlier)] != earlier for earlier, later in pairwise(requests)) == 2


def test_among_many_images_claude_gets_smaller_ones(sync):
    sync.add("c", [block(wide := png(2400, 4))] + [block(png())] * 19)
    assert sent(sync.context("c", **ROOMY))[0][1] == wide
    sync.add("c", [block(png())])
    assert opened(sent(sync.context("c", **ROOMY))[0][1]).width == 2000


def test_a_signed_link_becomes_a_note_when_its_time_has_passed(sync):
    def links(end):
        start = f"{end - timedelta(hours=2):%Y%m%dT%H%M%SZ}"
        yield f"https://cdn.discordapp.com/attachments/1/2/a.png?ex={int(end.timestamp()):x}&hm=f"
        yield f"https://s3.test/a.png?X-Amz-Date={start}&X-Amz-Expires=7200&X-Amz-Signature=f"
        yield f"https://cdn.test/a.png?Expires={int(end.timestamp())}&Signature=f"
        yield f"https://blob.test/a.png?se={end:%Y-%m-%dT%H:%M:%SZ}&sig=f"

    now, hour = datetime.now(UTC), timedelta(hours=1)
    live = [*links(now + hour), "https://a.test/a.png?ex=1", "https://a.test/a?se=x&sig=y"]
    dead = [*links(now - hour), "https://a.test/a.svg", "https://[/a.png"]
    for url in live + dead:
        sync.add("c", [{"type": "image_url", "image_url": {"url": url}}])
    context = sync.context("c", **ROOMY)
    rules.check_context(context)
    for request in (context.for_openai(), context.for_anthropic(), context.for_responses()):
        assert [url for url in live + dead if url in json.dumps(request)] == live


def test_each_kind_is_carried_over_where_it_is_taken(sync):
    image, wav = png(), b"RIFF\x24\x00\x00\x00WAVEfmt "
    sync.add("mcp", [stub.tool_use("t1")], role="assistant")
    sync.add_tool_result("mcp", "t1", block(image, format="mcp"))
    sync.add_messages("ollama", [{"role": "user", "content": "See", "images": [image]}])
    sync.add("pdf", [block(pdf(), PDF, "bedrock")])
    sync.add("audio", [block(wav, "audio/wav", "openai")])
    for channel, content, takers in (
        ("mcp", image, rules.FORMATS),
        ("ollama", image, rules.FORMATS),
        ("pdf", pdf(), set(rules.FORMATS) - {"ollama"}),
        ("audio", wav, {"openai", "gemini", "interactions"}),
    ):
        context = sync.context(channel)
        for format, found in sent_to_all(context).items():
            assert [data for _, data in found] == [content] * (format in takers)
            assert (UNSHOWN in str(getattr(context, f"for_{format}")())) != (format in takers)


def test_a_file_in_the_wrong_kind_of_block_goes_in_the_right_one(sync):
    image, report = (f"data:image/png;base64,{encoded(content)}" for content in (png(), pdf()))
    misplaced = [
        (block(png()) | {"type": "document"}, png()),
        ({"type": "image", "source": {"type": "url", "url": image}}, png()),
        ({"type": "file", "file": {"filename": "a.png", "file_data": image}}, png()),
        ({"type": "input_file", "filename": "a.png", "file_data": image}, png()),
        ({"document": block(png(), format="bedrock")["image"] | {"name": "a"}}, png()),
        (block(png(), "application/octet-stream", "gemini"), png()),
        ({"type": "image_url", "image_url": {"url": report}}, pdf()),
    ]
    for channel, (given, content) in enumerate(misplaced):
        sync.add(channel, [given])
        sync.add(
            f"right {channel}", [block(content, PDF if content == pdf() else "image/png", "mcp")]
        )
        wrong, right = sync.context(channel), sync.context(f"right {channel}")
        for format in rules.FORMATS:
            assert getattr(wrong, f"for_{format}")() == getattr(right, f"for_{format}")()


def test_a_shrunk_image_keeps_the_other_fields_of_its_block(sync):
    bitmap = saved(noise(9, 9), "BMP")
    image = {"url": f"data:image/bmp;base64,{encoded(bitmap)}", "detail": "low"}
    sync.add("chat", [{"type": "image_url", "image_url": image}])
    assert sync.context("chat").for_openai()[0]["content"][0]["image_url"]["detail"] == "low"
    screenshot = {"type": "computer_screenshot", "image_url": image["url"]}
    call = {"type": "computer_call", "id": "cu_1", "call_id": "a", "action": {"type": "wait"}}
    output = {"type": "computer_call_output", "call_id": "a", "output": screenshot}
    sync.add_messages("computer", [{"role": "user", "content": "Go"}, call, output])
    back = sync.context("computer").for_responses()[-1]
    assert back["type"] == "computer_call_output"
    assert back["output"]["image_url"].startswith("data:image/png;")


def test_images_count_by_their_size_and_pdfs_by_their_pages(sync):
    images = [sync.add("c", [block(bomb(side))]).tokens for side in (8, 1000, 8000)]
    assert images == [258, 1296, 4784]
    assert [sync.add("c", [block(pdf(n), PDF)]).tokens for n in (1, 10)] == [2300, 23_000]


def test_pdfs_stay_within_the_limits_on_pages_and_documents(sync):
    for pages in (101, *range(1, 8)):
        sync.add("c", [block(pdf(pages), PDF)])
    found = sent_to_all(sync.context("c", **ROOMY))
    assert [len(found[format]) for format in ("gemini", "anthropic", "bedrock")] == [8, 7, 5]


def test_an_image_too_large_for_the_token_budget_is_scaled_to_fit(sync):
    sync.add("c", [stub.text("What is this?"), block(bomb(2000))])
    context = sync.context("c", max_tokens=2000)
    assert opened(sent(context)[0][1]).size == (784, 784) and context.tokens <= 2000
    assert is_a_note(sync.context("c", max_tokens=200))


def test_an_attachment_beyond_the_budget_does_not_cut_off_the_conversation(sync, reads):
    sync.add("c", "My name is Ada")
    sync.add("c", [block(pdf(50), PDF), block(bomb(2000))])
    asked = sync.context("c", max_tokens=3000).for_anthropic(cache=False)
    sync.add_messages(
        "c", [{"role": "assistant", "content": "Hm"}, {"role": "user", "content": "?"}]
    )
    context = sync.context("c", max_tokens=3000)
    assert context.for_anthropic(cache=False)[:1] == asked and not context.dropped
    assert [opened(content).size for _, content in sent(context)] == [(784, 784)]
    assert len(pdf(50)) not in reads


def test_a_model_that_reads_only_text_gets_notes_and_nothing_is_read(sync, reads):
    sync.add("c", [stub.text("See"), block(png()), block(pdf(9), PDF)])
    take_screenshot(sync, "t1", png())
    context = sync.context("c", media=False)
    assert is_a_note(context) and context.tokens < 100 and not reads
    assert context.messages[0].content[1] == block("")
    sync.add("text", [block(b"a,b", "text/csv", "gemini")])
    assert sync.context("text", media=False).for_gemini()[0]["parts"] == [{"text": "a,b"}]


def test_the_command_takes_both_options(sync, cli):
    sync.add("c", [block(png(40, 40))])
    options = ([], ["--no-media"], ["--max-bytes", 2000])
    assert [UNSHOWN in cli("context", "c", *each).stdout for each in options] == [False, True, True]


def test_max_bytes_bounds_the_images_and_the_text(sync):
    for seed in range(3):
        sync.add_messages("c", [{"role": "user", "content": "記憶 word " * 99}] * 9)
        sync.add("c", [block(png(300, 300, seed))])
    for most, images in ((2_000_000, 3), (150_000, 1), (5_000, 0)):
        context = sync.context("c", system="Be brief.", max_bytes=most, **ROOMY)
        for format in rules.FORMATS:
            assert size_of(getattr(context, f"for_{format}")()) <= most
            assert len(sent(context, format)) == images
    with pytest.raises(BudgetError, match="Raise max_bytes"):
        sync.context("c", system="word " * 99, max_bytes=400)
    for wrong in ({"max_bytes": 0}, {"max_bytes": "1 MB"}, {"media": "no"}):
        with pytest.raises(InvalidInputError, match=next(iter(wrong))):
            sync.context("c", **wrong)


def test_images_before_the_window_are_not_read(sync, reads):
    """`tests.benchmarks.media` measures this with 200 MB of them."""
    old = [[stub.text("A giraffe"), block(png(9, 9, seed))] for seed in range(20)]
    sync.add_messages("c", [{"role": "user", "content": content} for content in old])
    sync.add_messages("c", [{"role": "user", "content": "word " * 99}] * 20)
    sync.add("c", [block(newest := png(20, 20))])
    context = sync.context("c", max_tokens=2000, recall="giraffe")
    assert "giraffe" in str(context.for_openai())
    assert reads == [len(newest)]


def test_a_pdf_given_as_an_image_and_a_data_url_given_as_base64_are_sent(sync):
    report = f"data:{PDF};base64,{encoded(pdf())}"
    sync.add("pdf", [{"type": "image_url", "image_url": {"url": report}}])
    assert sent(sync.context("pdf")) == sent(sync.context("pdf"), "openai") == [(PDF, pdf())]
    for format in ("anthropic", "gemini", "mcp"):
        content = [block(f"data:image/png;base64,{encoded(png())}", format=format)]
        sync.add(format, content)
        assert all([png()] == [c for _, c in s] for s in sent_to_all(sync.context(format)).values())
        assert sync.recent(format)[0].content == content


@pytest.mark.parametrize("is_result", [False, True])
def test_images_inside_a_document_are_fitted_and_carried_over(sync, is_result):
    source = {"type": "content", "content": [stub.text("Figure 1"), block(png(20, 8500))]}
    document = {"type": "document", "source": source, "citations": {"enabled": True}}
    sync.add("c", "Read" if is_result else [document])
    if is_result:
        sync.add("c", [stub.tool_use("t1")], role="assistant")
        sync.add_tool_result("c", "t1", [document])
    for [(_, content)] in sent_to_all(context := sync.context("c")).values():
        assert opened(content).height == 2000
    assert "citations" in str(context.for_anthropic()) and "Figure 1" in str(context.for_gemini())
    assert is_a_note(blind := sync.context("c", media=False))
    assert "Figure 1" in str(blind.for_anthropic())


def test_a_text_file_beyond_the_budget_is_shortened_after_its_question(sync):
    sync.add("c", [block(b"Log line\n" * 9000, "text/plain", "openai"), stub.text("What failed?")])
    context = sync.context("c", max_tokens=1000)
    rules.check_context(context)
    [asked] = context.for_openai()
    assert asked["content"].startswith("What failed?\nLog line\nLog line")
    assert "[… cut from seq 1" in asked["content"] and 500 < context.tokens <= 1000


@pytest.mark.parametrize(
    ("type", "encoding"),
    [
        ("text/csv", "utf-16"),
        ("text/csv", "utf-16-le"),
        ("text/plain", "utf-32"),
        ("text/plain", "utf-8-sig"),
        ("application/xml", "utf-8"),
        ("application/x-yaml", "utf-8"),
        ("application/ld+json", "utf-8"),
    ],
)
def test_a_text_file_is_read_whatever_its_kind(sync, type, encoding):
    sync.add("c", [block("Tromsø".encode(encoding), type, "mcp")])
    rules.check_context(context := sync.context("c"))
    assert context.for_ollama() == [{"role": "user", "content": "Tromsø"}]


def test_a_link_is_known_by_its_extension_before_a_fragment(sync):
    sync.add("c", [{"type": "image_url", "image_url": {"url": "https://a.test/logo.svg#icon"}}])
    assert is_a_note(sync.context("c"))


def test_an_office_document_goes_to_openais_models_through_responses(sync):
    sync.add("c", [{"document": {"format": "xlsx", "name": "Sales", "source": {"bytes": b"PK"}}}])
    [file] = sync.context("c", model="gpt-5").for_responses()[0]["content"]
    assert (file["type"], file["filename"]) == ("input_file", "Sales.xlsx")
    assert UNSHOWN in str(sync.context("c", model="gpt-5").for_openai())
    assert UNSHOWN in str(sync.context("c", model="grok-4").for_responses())
