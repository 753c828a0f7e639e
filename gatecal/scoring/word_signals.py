"""What the words and letters of two texts say about them. Each signal is the same for (a, b) and for (b, a)."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Indel, JaroWinkler, LCSseq, Levenshtein

_LONGEST = 4000  # Only this many letters are compared, since an edit distance takes quadratic time.
_COMMON_WORDS = 1000
_LEAST_TEXTS = 3
# Chinese, Japanese and Thai have no spaces, so there a letter stands for a word. `\w` would cut at Hindi's vowels.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s!-/:-@\[-`{{-~\u00a1-\u00bf\u2000-\u206f\u3000-\u303f{_UNSPACED}]+")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_CODE = re.compile(r"\w+(?:[-/.]\w+)*")
_MINUS = "\u2212"
# A hyphen is a minus only before a number, and a plus or a hash belongs to a name only after a letter.
_SIGN = re.compile(
    r"(?<![\w.,)-])-(?=\.?\d)|(?<=[\w+])[+#](?!\w)|[<>$%\u00a2-\u00a5\u00b1\u20a0-\u20bf\u2212\u2260\u2264\u2265]"
)
_SIGNED = re.compile(r"(?<![\w.,)-])(-?)(\d+(?:[.,]\d+)*)")
_ENGLISH_NEGATION = re.compile(r"\b(?:no|not|never|none|nobody|nothing|neither|nor|cannot|without)\b|n['\u2019]t\b")


class Text(NamedTuple):
    words: tuple[str, ...]
    letters: str  # Spaces and punctuation are left out.
    ngrams: frozenset[str]  # These are its character trigrams and 4-grams.
    numbers: frozenset[str]
    codes: frozenset[str]  # letters and digits in one word, such as a product's number
    negations: int


@lru_cache(4096)
def prepared(text: str, reads_signs: bool = False) -> Text:
    text = text[:_LONGEST].casefold()
    text = _SIGN.sub(_as_a_number, text) if reads_signs else text
    words = tuple(_WORD.findall(text))
    spaced = f" {' '.join(words)} "
    joined = (re.sub("[-/._]", "", code) for code in _CODE.findall(text))
    return Text(
        words,
        "".join(words),
        frozenset(spaced[i : i + size] for size in (3, 4) for i in range(len(spaced) - size + 1)),
        frozenset(number.replace(",", ".").lstrip("0") for number in _NUMBER.findall(text)),
        frozenset(code for code in joined if len(code) > 3 and not code.isalpha()),
        len(_ENGLISH_NEGATION.findall(text)),
    )


def _as_a_number(sign: re.Match[str]) -> str:
    """Labels seldom show that a sign matters, and nearly always that a number does. So each sign reads as one."""
    return f" 9{ord(sign[0].replace('-', _MINUS)):07} "


def word_weights(texts: Iterable[str]) -> dict[str, float]:
    """Return the inverse document frequency of the common words, as a share of a rare word's, which is 1."""
    distinct = set(texts)
    counts = Counter(word for text in distinct for word in set(prepared(text).words))
    common = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:_COMMON_WORDS]
    rare = 1 + math.log(len(distinct) / max(common[-1][1] if common else 0, _LEAST_TEXTS - 1) + 1)
    return {word: round((1 + math.log(len(distinct) / n)) / rare, 3) for word, n in common if n >= _LEAST_TEXTS}


def word_signals(one: str, other: str, weights: Mapping[str, float], reads_signs: bool = True) -> dict[str, float]:
    sides = (prepared(text, reads_signs) for text in (one, other))
    a, b = sorted(sides, key=lambda text: (len(text.words), text.words))
    equal = {"equal_texts": float(one.casefold() == other.casefold())}
    found = _shared_words(a, b, weights) | _order(a.words, b.words) | _details(a, b) | equal
    if reads_signs and _signs_disagree(one, other):
        found["numbers_differ"] = 1.0
    return found


def _signs_disagree(*texts: str) -> bool:
    """Return whether one number is negative in one text and not in the other. Any other sign may stand for a word."""
    one, other = (set(_SIGNED.findall(text[:_LONGEST].replace(_MINUS, "-"))) for text in texts)
    return any((("" if sign else "-"), number) in other - one for sign, number in one - other)


def overlap(a: Collection[object], b: Collection[object]) -> float:
    """Return the cosine of two sets."""
    return len(set(a) & set(b)) / math.sqrt(len(set(a)) * len(set(b))) if a and b else 0.0


def _shared_words(a: Text, b: Text, weights: Mapping[str, float]) -> dict[str, float]:
    left = set(a.words)
    right = set(b.words)

    def weight(words: set[str]) -> float:
        return math.fsum(weights.get(word, 1.0) ** 2 for word in words)

    def unmatched(words: set[str], others: set[str]) -> float:
        """A word that differs only in its ending or by a slip is matched."""
        return weight(
            {w for w in words if not any(JaroWinkler.similarity(w, o) > 0.85 for o in others if o[0] == w[0])}
        )

    shared = weight(left & right)
    sizes = sorted(max(weight(side), 1e-9) for side in (left, right))
    own = sorted([unmatched(left - right, right - left), unmatched(right - left, left - right)])
    return {
        "word_tfidf": shared / math.sqrt(sizes[0] * sizes[1]),
        "word_overlap": overlap(left, right),
        "containment": shared / sizes[0],
        "letter_overlap": overlap(a.ngrams, b.ngrams),
        "words_replaced": math.log1p(own[0]),
        "words_added": math.log1p(own[1] - own[0]),
    }


def _order(a: tuple[str, ...], b: tuple[str, ...]) -> dict[str, float]:
    edits = Counter(edit.tag for edit in Levenshtein.editops(a, b))
    longest = max(len(b), 1)
    shared = (Counter(a) & Counter(b)).total()
    once = [w for w in a if a.count(w) == 1 == b.count(w)]
    places = [b.index(word) for word in once]
    after = dict(zip(once, range(len(once)), strict=True))
    # A word that stands where another of the shared words stood, with the same word before or after it.
    around = [
        {(side, *pair) for side, shift in enumerate((1, -1)) for pair in _beside(words, shift)} for words in (a, b)
    ]
    took_over = {(side, near): word for side, word, near in sorted(around[1] - around[0]) if word in after}
    swaps = sum((side, near) in took_over and word in after for side, word, near in around[0] - around[1])
    return {
        "bigram_overlap": overlap(list(pairwise(a)), list(pairwise(b))),
        "trigram_overlap": overlap(list(pairwise(pairwise(a))), list(pairwise(pairwise(b)))),
        "word_edits": edits.total() / longest,
        "substitutions": math.log1p(edits["replace"]),
        "insertions": math.log1p(edits["insert"] + edits["delete"]),
        "words_moved": math.log1p(shared - LCSseq.similarity(a, b)),
        "order_breaks": math.log1p(sum(first > second for first, second in pairwise(places))),
        "words_swapped": math.log1p(swaps),
        "same_words": float(Counter(a) == Counter(b)),
        "same_start": float(a[:2] == b[:2]),
    }


def _beside(words: tuple[str, ...], shift: int) -> Iterable[tuple[str, str]]:
    """Pair each word with the one after or before it."""
    padded = ("", *words, "")
    return ((word, padded[i + 1 + shift]) for i, word in enumerate(words))


def _details(a: Text, b: Text) -> dict[str, float]:
    own_numbers = sorted([len(a.numbers - b.numbers), len(b.numbers - a.numbers)])
    found = [[code in other.letters for code in text.codes] for text, other in ((a, b), (b, a))]
    return {
        "letter_edits": Indel.normalized_distance(a.letters, b.letters),
        "english_negation": float(bool(a.negations) != bool(b.negations)),
        "numbers_shared": math.log1p(len(a.numbers & b.numbers)),
        "numbers_differ": float(own_numbers[0] > 0),
        "numbers_added": math.log1p(own_numbers[1] - own_numbers[0]),
        "code_shared": math.log1p(
            max((len(code) for x, y in ((a, b), (b, a)) for code in x.codes if code in y.letters), default=0)
        ),
        "codes_differ": float(all(side and not all(side) for side in found)),
        "length": math.log1p(len(a.words)),
        "length_ratio": len(a.words) / max(len(b.words), 1),
    }
