"""A text that a model can only spell out is unreadable, and a model that has its words reads it."""

# ruff: noqa: RUF001

from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from huggingface_hub import hf_hub_download

from gatecal.encoders.local.tokens import Tokenizer

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("readability")]

# WordPiece, and pairs of bytes, which have no unknown token.
ENGLISH = ["sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base"]
MULTILINGUAL = [
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "google-bert/bert-base-multilingual-cased",
]
OTHER_SCRIPTS = [
    "Когда открывается магазин?",
    "ГДЕ МОЙ ЗАКАЗ",
    "Привет",
    "Заказ 5512094",
    "Как настроить iPhone 15 Pro Max?",
    "Открой страницу https://example.com/help/orders/tracking",
    "Скільки коштує доставка?",
    "Πότε ανοίγει το κατάστημα;",
    "متى يفتح المتجر؟",
    "فروشگاه کی باز می شود",
    "מתי החנות נפתחת?",
    "दुकान कब खुलती है",
    "দোকান কখন খোলে",
    "கடை எப்போது திறக்கும்",
    "როდის იხსნება მაღაზია",
    "Երբ է բացվում խանութը",
    "가게는 언제 문을 열어요?",
    "おみせはいつあきますか",
    "iphone proのパスワードをわすれました",
    "中国人大学生",
]
READABLE = [
    "Where is order XK-4471-ZQ9, sent on 2026-03-04?",
    "a3f9c1e07b QZX-99 5512094",
    "Who was Фёдор Михайлович Достоевский?",
    "Please send the invoice to Αλέξανδρος Παπαδόπουλος",
    "When did محمد صلاح join the club?",
    "What does спасибо mean?",
    "Who is 김민수?",
    "Is a 5 μm filter enough for β-carotene?",
    "2 π r",
    "Où est ma commande ? Elle était prévue à Besançon.",
    "Zażółć gęślą jaźń",
    "Cửa hàng mở cửa lúc mấy giờ?",
    "Siparişim nerede, ne zaman ulaşır?",
]


@cache
def tokenizer_of(model):
    return Tokenizer(Path(hf_hub_download(model, "tokenizer.json")).read_bytes())


def unreadable(model, texts):
    return [text for text, flag in zip(texts, tokenizer_of(model).unreadable(texts), strict=True) if flag]


@pytest.mark.parametrize("model", ENGLISH)
def test_an_english_model_reads_no_other_script(model):
    assert unreadable(model, OTHER_SCRIPTS) == OTHER_SCRIPTS


@pytest.mark.parametrize("model", MULTILINGUAL)
def test_a_multilingual_model_reads_them_all(model):
    assert unreadable(model, OTHER_SCRIPTS) == []


@pytest.mark.parametrize("model", ENGLISH + MULTILINGUAL)
def test_codes_names_symbols_and_accents_stay_readable(model):
    assert unreadable(model, READABLE) == []


def test_flags_of_the_earlier_rule_are_not_reused_and_their_record_still_verifies(text_project, monkeypatch):
    russian = pd.DataFrame({"text_a": OTHER_SCRIPTS[:2], "text_b": OTHER_SCRIPTS[2:4], "label": [0, 1]})
    text_project.write("pairs.csv", pd.concat([text_project.read("pairs.csv"), russian]))
    with monkeypatch.context() as earlier:
        earlier.setattr("gatecal.encoders.local.vocabulary.Vocabulary._is_spelled_out", lambda *_: False)
        earlier.setattr("gatecal.stages.inputs.GateInputs.has_other_scripts", False)
        assert text_project.calibrate("dedup")["tallies"]["unreadable"] == 0
    assert text_project.calibrate("dedup")["tallies"]["unreadable"] == 2
    verified = text_project.cli("verify", "--deep")
    assert verified.code == 0, verified.out
