"""Small models with random weights, of each kind that sentence-transformers reads."""

import json
import shutil
import string
import warnings

import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

WIDTH = 32
_WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "yes", "no", *string.printable[:94]]
_WORDS += [f"##{letter}" for letter in string.ascii_lowercase + string.digits]
_SIZES = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
_SIZES |= {"vocab_size": len(_WORDS), "max_position_embeddings": 96, "initializer_range": 0.5}


def saved(folder, network, **tokenizer):
    network.save_pretrained(folder)
    vocabulary = {word: number for number, word in enumerate(_WORDS)}
    transformers.BertTokenizer(vocab=vocabulary, **{"model_max_length": 96, **tokenizer}).save_pretrained(folder)
    return folder


def bert(folder, seed=0, **tokenizer):
    torch.manual_seed(seed)
    return saved(folder, transformers.BertModel(transformers.BertConfig(**_SIZES)), **tokenizer)


def embedder(folder, pooling="mean", include_prompt=True, dense=False, router=False, tokenizer=None, **options):
    def reader(seed, limit):
        return modules.Transformer(
            str(bert(folder.with_name(f"base{seed}"), seed, **tokenizer or {})), max_seq_length=limit
        )

    layers = [reader(0, 64), modules.Pooling(WIDTH, pooling, include_prompt), *[modules.Dense(WIDTH, 12)] * dense]
    if router:
        layers = [modules.Router.for_query_document([reader(1, 40), modules.Pooling(WIDTH, "cls")], layers)]
    SentenceTransformer(modules=[*layers, modules.Normalize()], device="cpu", **options).save(
        str(folder), create_model_card=False
    )
    return folder


def _as_if_trained(maker, family, **config):
    """No bias is zero and no gain is one, so a graph that drops or swaps any of them gives other numbers."""
    torch.manual_seed(0)
    sizes = _SIZES | {"num_hidden_layers": 2, "initializer_range": 0.15} | config
    network = maker.from_config(transformers.AutoConfig.for_model(family, **sizes))
    for name, weights in network.named_parameters():
        if weights.ndim == 1 or "relative_attention_bias" in name:
            weights.data += torch.randn_like(weights) * (0.2 if weights.ndim == 1 else 2)
    return network


def deep_embedder(folder, family, outlier=0, **config):
    """An `outlier` is one large number in each token, which the model ignores. In 8 bits it drowns the others."""
    network = _as_if_trained(transformers.AutoModel, family, **config)
    if outlier:
        network.encoder.layer[0].attention.self.value.bias.data[0] += outlier
        network.encoder.layer[0].attention.output.dense.weight.data[:, 0] = 0
    base = saved(folder.with_name("base"), network)
    layers = [modules.Transformer(str(base), max_seq_length=64), modules.Pooling(WIDTH), modules.Normalize()]
    SentenceTransformer(modules=layers, device="cpu").save(str(folder), create_model_card=False)
    return folder


def exported_cross_encoder(folder, **config):
    network = _as_if_trained(transformers.AutoModelForSequenceClassification, "bert", num_labels=1, **config)

    class Graph(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, input_ids, attention_mask, token_type_ids):
            return self.network(input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids).logits

    _write_graph(saved(folder, network), Graph(), ["input_ids", "attention_mask", "token_type_ids"], ["logits"])
    return folder


def _write_graph(folder, graph, inputs, outputs):
    (path := folder / "onnx" / "model.onnx").parent.mkdir()
    pooled = ("sentence_embedding", "logits")
    axes = {name: {0: "texts"} | ({} if name in pooled else {1: "tokens"}) for name in inputs + outputs}
    mask = torch.tensor([[1] * 5, [1] * 4 + [0]])
    example = (torch.full((2, 5), 9), mask, torch.zeros_like(mask))[: len(inputs)]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            graph.eval(), example, path, input_names=inputs, output_names=outputs, dynamic_axes=axes, dynamo=False
        )
    return path


def export(folder, whole=False, weights_file=None):
    """Adds onnx/model.onnx: the bare network, or with `whole` all its layers too, as Optimum exports them."""
    import onnx

    model = SentenceTransformer(str(folder), device="cpu")

    class Graph(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask):
            found = self.model({"input_ids": input_ids, "attention_mask": attention_mask})
            return found["token_embeddings"], *[found["sentence_embedding"]] * whole

    outputs = ["token_embeddings", *["sentence_embedding"] * whole]
    path = _write_graph(folder, Graph(), ["input_ids", "attention_mask"], outputs)
    if weights_file:
        onnx.save(onnx.load(path), path, save_as_external_data=True, location=weights_file)
    return folder


def stripped(folder):
    """As a bare export is published: with none of sentence-transformers' own files."""
    shutil.rmtree(folder / "1_Pooling")
    for name in ("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"):
        (folder / name).unlink()
    return folder


def cross_encoder(folder, labels=1, activation=None):
    torch.manual_seed(0)
    stated = {"sbert_ce_default_activation_function": activation} if activation else {}
    config = transformers.BertConfig(
        **_SIZES, id2label=dict(enumerate(["contradiction", "entailment", "neutral"][:labels])), **stated
    )
    return saved(folder, transformers.BertForSequenceClassification(config))


def causal_reranker(folder, question="same?"):
    torch.manual_seed(0)
    template = "{% for message in messages %}{{ message.content }} | {% endfor %}" + question
    config = transformers.LlamaConfig(**_SIZES, pad_token_id=0, bos_token_id=2, eos_token_id=3)
    return saved(folder, transformers.LlamaForCausalLM(config), chat_template=template, padding_side="left")


def edit(path, **changes):
    """None removes a key."""
    document = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in document.items() if value is not None}))
