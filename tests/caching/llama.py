"""llama.cpp's server on loopback, with a small chat model."""

import json
import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download

from tests.helpers import free_port, require, wait_for

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _read(name):
    return Path(hf_hub_download(MODEL, name)).read_bytes()


def _add_the_tokenizer(writer, config):
    tokenizer = json.loads(_read("tokenizer.json"))
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(json.loads(_read("tokenizer_config.json"))["chat_template"])


def _add_the_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in safetensors.deserialize(_read("model.safetensors")):
        weights = np.frombuffer(tensor["data"], np.uint16).reshape(shape := tensor["shape"])  # bfloat16
        if count := heads.get(name.split(".")[-2]):  # llama.cpp pairs the rotated coordinates in another order.
            weights = weights.reshape(count, 2, -1, shape[1]).swapaxes(1, 2).reshape(shape)
        own = names.get_name(name, try_suffixes=[".weight"])
        if weights.ndim == 1:
            writer.add_tensor(own, (weights.astype(np.uint32) << 16).view(np.float32))
        else:
            writer.add_tensor(own, weights, raw_dtype=gguf.GGMLQuantizationType.BF16)


def write_the_model(path):
    config = json.loads(_read("config.json"))
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_the_tokenizer(writer, config)
    _add_the_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_server(folder):
    """Yield its base URL."""
    program = Path(os.environ.get("GATECAL_LLAMA", "")) / "llama-server"
    require(program.is_file(), "needs GATECAL_LLAMA, the folder of llama.cpp's programs: see .ci/run")
    write_the_model(model := folder / "model.gguf")
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --threads 1 --ctx-size 1024 --parallel 1 --temp 0 --n-predict 60"

    def is_ready():
        assert server.poll() is None, (folder / "llama.out").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", verify=False, trust_env=False).is_success

    with (
        (folder / "llama.out").open("w") as output,
        subprocess.Popen([program, "--model", model, *options.split()], stdout=output, stderr=output) as server,
    ):
        try:
            wait_for(is_ready, "llama.cpp")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
            model.unlink()
