"""Streams of `generateContent`."""

from tests.support.streams import (
    REPLIES,
    blocks_of_stream,
    gemini_chunk,
)


def test_geminis_signature_joins_the_text_that_it_follows():
    signature = {"thoughtSignature": "c2lnbmVk"}
    parts = [{"text": "Ye"}, {"text": "s"}, {"text": ""} | signature]
    streamed = blocks_of_stream([*map(gemini_chunk, parts), gemini_chunk(finishReason="STOP")])
    assert streamed == blocks_of_stream(
        [gemini_chunk({"text": "Yes"} | signature, finishReason="STOP")]
    )


def test_only_the_last_answer_is_kept_when_geminis_sdk_runs_the_functions():
    answer = gemini_chunk({"text": "Sunny."}, finishReason="STOP") | {"responseId": "r2"}
    assert blocks_of_stream([*REPLIES["gemini"][0], answer]) == blocks_of_stream([answer])


def test_arguments_that_vertex_streams_are_put_together():
    def piece(path, **value):
        return {"partialArgs": [{"jsonPath": path} | value], "willContinue": True}

    calls = [
        {"name": "look", "willContinue": True},
        piece("$.city", stringValue="Os"),
        piece("$.city", stringValue="lo"),
        piece("$.days[0].hour", numberValue=0),
        piece("$.days[1]", boolValue=True),
        {},
    ]
    events = [gemini_chunk({"functionCall": call}) for call in calls]
    whole = {"name": "look", "args": {"city": "Oslo", "days": [{"hour": 0}, True]}}
    assert blocks_of_stream([*events, gemini_chunk(finishReason="STOP")]) == blocks_of_stream(
        [gemini_chunk({"functionCall": whole}, finishReason="STOP")]
    )
