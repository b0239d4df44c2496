"""A real embedder: all-MiniLM-L6-v2, from Hugging Face as ONNX (Apache 2.0)."""

from functools import cache

MODEL = "Xenova/all-MiniLM-L6-v2"


@cache
def _loaded():
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession, SessionOptions
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    options = SessionOptions()
    options.intra_op_num_threads = 1
    return tokenizer, InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)


def embed(texts):
    tokenizer, model = _loaded()
    vectors = []
    for text in texts:
        tokens = tokenizer.encode(text, padding=None)
        given = {
            "input_ids": [tokens.ids],
            "attention_mask": [tokens.attention_mask],
            "token_type_ids": [tokens.type_ids],
        }
        vectors.append(model.run(None, given)[0][0].mean(axis=0))
    return vectors
