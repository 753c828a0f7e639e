"""The texts a second of fastembed and of sentence-transformers' ONNX back end. It reads a JSON list of texts."""

import json
import sys
import tempfile
import timeit

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import snapshot_download
from sentence_transformers import SentenceTransformer, export_dynamic_quantized_onnx_model

EXPORT = "Xenova/all-MiniLM-L6-v2"


def encoders():
    """All three run the same export, from the same folder."""
    folder = snapshot_download(EXPORT, allow_patterns=["*.json", "onnx/model.onnx"])
    TextEmbedding.add_custom_model(EXPORT, PoolingType.MEAN, True, ModelSource(hf=EXPORT), 384, "onnx/model.onnx")
    fast = TextEmbedding(EXPORT, specific_model_path=folder)
    yield "fastembed in float32", lambda texts: list(fast.embed(sorted(texts, key=len), batch_size=32))
    model = SentenceTransformer(folder, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
    yield "sentence-transformers' ONNX back end in float32", model.encode
    with tempfile.TemporaryDirectory() as copy:
        model.save(copy)
        export_dynamic_quantized_onnx_model(model, "avx2", copy, file_suffix="int8")
        rounded = SentenceTransformer(copy, backend="onnx", model_kwargs={"file_name": "onnx/model_int8.onnx"})
        yield "that back end with its own 8-bit model", rounded.encode


def rate(encode, texts):
    return len(texts) / min(timeit.repeat(lambda: encode(texts), number=1, repeat=2))


if __name__ == "__main__":
    given = json.load(sys.stdin)
    print(json.dumps({name: rate(encode, given) for name, encode in encoders()}))
