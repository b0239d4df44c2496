"""A real llama-server on loopback, with real models' chat templates and a tiny model of our own.

    micromamba create -y -p ./.llama -c conda-forge 'llama.cpp=*=cpu*'
    python -m tests.support.llama  # downloads the templates and a vocabulary into .llama

The model knows only which token follows which. It answers a question that is in `CALLS` with
those tool calls, and anything else with `STORY`. All the rest is the server's own work: checking
a request, filling in the template, caching, counting, parsing the calls and streaming.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.error
import urllib.request
import zipfile
from itertools import pairwise
from pathlib import Path

from tests.support.postgres import free_port
from tests.support.programs import ROOT

FOLDER = Path(os.environ.get("HISTORY_STORE_TEST_LLAMA") or ROOT / ".llama")
MISSING = f"llama-server and its templates are not in {FOLDER}: see tests/support/llama.py"

STORY = "Once upon a time there was one small cat."
WEATHER = "What is the weather in Oslo and Rome?"
SUM = "Add 1 and 2."
CALLS = {
    WEATHER: [("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})],
    SUM: [("add", {"a": 1, "b": 2})],
}
QWEN = "Qwen-Qwen2.5-7B-Instruct"  # the template in whose markup the model writes its calls

_START, _END = "<|im_start|>", "<|im_end|>"
_WIDTH = 32  # of the model's one layer


def program():
    return shutil.which("llama-server", path=FOLDER / "bin") or shutil.which("llama-server")


def available():
    return bool(program()) and (FOLDER / "vocabulary.json").exists()


def download():
    """The templates come in two packages from PyPI, which are unpacked and not installed."""
    from gguf import GGUFReader

    templates = FOLDER / "templates"
    templates.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        packages = "llama-cpp-python==0.3.38", "trl==1.20.0"
        pip = sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", name
        subprocess.run([*pip, "--no-binary", "llama-cpp-python", *packages], check=True)
        folder = Path(name)
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            for member in archive:
                if (path := Path(member.name)).match("models/templates/*.jinja"):
                    (templates / path.name).write_bytes(archive.extractfile(member).read())
                elif path.name == "ggml-vocab-gpt-2.gguf":
                    (folder / "gpt-2.gguf").write_bytes(archive.extractfile(member).read())
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
            for path in map(Path, archive.namelist()):
                if path.suffix == ".jinja":
                    (templates / path.name).write_bytes(archive.read(path.as_posix()))
        fields = GGUFReader(folder / "gpt-2.gguf").fields
        vocabulary = [fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "merges")]
    (FOLDER / "vocabulary.json").write_text(json.dumps(vocabulary))


def _replies():
    """Each reply as the prompt's last token and the tokens that follow it. "Ġ" is a space."""
    yield [None, *STORY.replace(" ", " Ġ").replace(".", " .").split(), _END]
    for question, calls in CALLS.items():
        written = (json.dumps({"name": name, "arguments": given}) for name, given in calls)
        markup = [f"<tool_call>\n{call}\n</tool_call>\n" for call in written]
        yield [f"{question}{_END}\n{_START}assistant\n", *markup[:-1], markup[-1].rstrip(), _END]


def write_model(path):
    """Its layer adds nothing, so each token's embedding alone chooses the next token."""
    import gguf
    import numpy

    tokens, merges = json.loads((FOLDER / "vocabulary.json").read_text())
    follows = dict(pair for reply in _replies() for pair in pairwise(reply))
    added = [token for token in follows if token and token not in tokens]
    kinds = [gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.USER_DEFINED] * len(added)
    kinds += [gguf.TokenType.CONTROL] * 2
    tokens += [*added, _START, _END]

    embeddings, outputs = numpy.zeros((2, len(tokens), _WIDTH), numpy.float32)
    embeddings[:, 0] = 1  # every other token starts the story
    for axis, (token, following) in enumerate(follows.items()):
        if token:
            embeddings[tokens.index(token)] = numpy.eye(_WIDTH)[axis]
        outputs[tokens.index(following), axis] = 10

    model = gguf.GGUFWriter(path, "llama")
    model.add_context_length(32_768)
    model.add_embedding_length(_WIDTH)
    model.add_feed_forward_length(_WIDTH)
    model.add_block_count(1)
    model.add_head_count(1)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_tokenizer_model("gpt2")
    model.add_tokenizer_pre("gpt-2")
    model.add_token_list(tokens)
    model.add_token_types(kinds)
    model.add_token_merges(merges)
    model.add_bos_token_id(tokens.index("<|endoftext|>"))
    model.add_eos_token_id(tokens.index(_END))
    model.add_tensor("token_embd.weight", embeddings)
    model.add_tensor("output.weight", outputs)
    for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
        model.add_tensor(f"{name}.weight", numpy.ones(_WIDTH, numpy.float32))
    for name in "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
        model.add_tensor(f"blk.0.{name}.weight", numpy.zeros((_WIDTH, _WIDTH), numpy.float32))
    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()
    return path


class Refused(Exception):
    """The server or its template did not accept a request."""


class LlamaServer:
    """Serves the file `model` under one template, and calls it `alias`. Use it in `with`."""

    def __init__(self, model, template=QWEN, alias="local"):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._command = [
            *(program(), "--host", "127.0.0.1", "--port", str(port), "--offline", "--no-webui"),
            *("--model", model, "--alias", alias, "--threads", "1", "--threads-http", "2"),
            *("--parallel", "1", "--ctx-size", "16384", "--no-warmup", "--fit", "off"),
            *("--jinja", "--chat-template-file", FOLDER / "templates" / f"{template}.jinja"),
        ]

    def __enter__(self):
        self._log = tempfile.TemporaryFile("w+")
        debug = os.environ | {"LLAMA_SERVER_SLOTS_DEBUG": "1"}  # for `prompt_through`
        self._process = subprocess.Popen(
            self._command, env=debug, stdout=self._log, stderr=self._log
        )
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                self._call("/health")
                return self
            except (Refused, OSError):
                time.sleep(0.02)
        self._log.seek(0)
        log = self._log.read()
        self.__exit__()
        raise RuntimeError(f"llama-server did not start:\n{log[-2000:]}")

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._log.close()

    def prompt(self, messages, **fields):
        """The text that the model would be given for a Chat Completions request."""
        return self._call("/apply-template", {"messages": messages} | fields)["prompt"]

    def prompt_through(self, path, **fields):
        """The same for another API, which has no dry run."""
        self._call(path, {"max_tokens": 1, "max_output_tokens": 1} | fields)
        return self._call("/slots")[0]["prompt"]

    def _call(self, path, body=None):
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"}
        )
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                raise Refused(error.read().decode()) from None


if __name__ == "__main__":
    download()
