"""Writes gatecal/runtime/common_words.txt: python -m benchmarks.common_words

GPT-2's vocabulary is ordered by use on the web. A word that comes there in lower case before it comes with a capital
is no name. It is common if it comes early, or if BERT's vocabulary has it too.
"""

import json
import re
from pathlib import Path

from huggingface_hub import hf_hub_download

HEADER = "# Common English words, from the vocabularies of GPT-2 (OpenAI, MIT) and BERT (Google, Apache-2.0).\n"
SPACE = "\u0120"
EARLY = 30_000
SPOKEN = {"hello", "hey", "hi", "ll", "ok", "okay"}  # mostly written with a capital, or after an apostrophe


def vocabulary(model):
    return json.loads(Path(hf_hub_download(model, "tokenizer.json")).read_bytes())["model"]["vocab"]


def common_words():
    ranks, bert = vocabulary("openai-community/gpt2"), vocabulary("google-bert/bert-base-cased")
    words = {token[1:]: rank for token, rank in ranks.items() if re.fullmatch(SPACE + "[a-z]{2,}", token)}
    return SPOKEN | {
        word
        for word, rank in words.items()
        if rank < ranks.get(SPACE + word.title(), len(ranks)) and (word in bert or (len(word) > 3 and rank < EARLY))
    }


if __name__ == "__main__":
    target = Path(__file__).parents[1] / "gatecal" / "runtime" / "common_words.txt"
    target.write_text(HEADER + "\n".join(sorted(common_words())) + "\n")
