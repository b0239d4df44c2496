"""Streams of Bedrock's ConverseStream."""

import json

from store.providers.assembler import Assembler, extend
from store.values import Block


class BedrockAssembler(Assembler):
    def __init__(self, stream: object) -> None:
        super().__init__(stream)
        self._response: Block = {}
        self._blocks: dict[int, Block] = {}

    @staticmethod
    def recognises(event: Block) -> bool:
        return bool(event.keys() & {"messageStart", "contentBlockStart", "contentBlockDelta"})

    def add(self, event: Block) -> None:
        match event:
            case {"contentBlockStart": {"start": dict(start)} as begun}:
                self._blocks[begun["contentBlockIndex"]] = start
            case {"contentBlockDelta": {"delta": dict(delta)} as piece}:
                self._continue(self._blocks.setdefault(piece["contentBlockIndex"], {}), delta)
            case {"messageStop": dict(stop)}:
                self._response |= stop
                self.finished = True
            case {"metadata": dict(metadata)}:
                self._response |= metadata

    def _continue(self, block: Block, delta: Block) -> None:
        match delta:
            case {"text": text}:
                extend(block, "text", text)
                self.text += text
            case {"citation": citation}:
                extend(block, "citations", [citation])
            case {"toolUse": {"input": piece}}:
                extend(block["toolUse"], "input", piece)
            case {"toolResult": content}:
                extend(block["toolResult"], "content", content)
            case {"image": {"source": {"bytes": piece}}}:
                extend(block["image"].setdefault("source", {}), "bytes", piece)
            case {"reasoningContent": {"redactedContent": piece}}:
                extend(block.setdefault("reasoningContent", {}), "redactedContent", piece)
            case {"reasoningContent": dict(pieces)}:
                reasoning = block.setdefault("reasoningContent", {"reasoningText": {"text": ""}})
                for key, piece in pieces.items():
                    extend(reasoning["reasoningText"], key, piece)

    def response(self) -> Block:
        content = [_whole(block) for block in self._blocks.values() if block]
        return self._response | {"output": {"message": {"role": "assistant", "content": content}}}


def _whole(block: Block) -> Block:
    match block:
        case {"citations": citations}:
            content = [{"text": block.get("text", "")}]
            return {"citationsContent": {"content": content, "citations": citations}}
        case {"toolUse": call}:
            try:
                arguments = json.loads(call.get("input", ""))
            except ValueError:  # there were none, or the token limit cut them off
                arguments = {}
            return {"toolUse": call | {"input": arguments}}
    return block
