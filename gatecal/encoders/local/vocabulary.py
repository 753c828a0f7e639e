"""Which texts a model cannot read: those that its vocabulary lacks, and those that it can only spell out."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice

from gatecal.base.scripts import HAN, is_wide, other_scripts

_LEAST_LETTERS_READ = 0.75
_LETTERS_OF_A_WORD = 3
# So many words of a script show that a vocabulary was made for it. In Han, each character counts as one.
_LEAST_WORDS = 50
_LEAST_HAN_WORDS = 1000


class Vocabulary:
    """`token_of` gives a token's name, and `decode` the text that some tokens stand for."""

    def __init__(
        self, size: int, unknown: int | None, token_of: Callable[[int], str], decode: Callable[[list[int]], str]
    ) -> None:
        self._size = size
        self._unknown = unknown
        self._token_of = token_of
        self._decode = decode
        self._only_spells = cache(self._lacks_words_of)

    def unreadable(self, texts: Sequence[str], ids: Sequence[list[int]]) -> list[bool]:
        return [self._is_lost(*pair) or self._is_spelled_out(*pair) for pair in zip(texts, ids, strict=True)]

    def _is_lost(self, text: str, ids: list[int]) -> bool:
        """Return whether it gives no token, no more known words than unknown ones, or loses over 25% of its letters.

        Letters count as well as tokens, since one unknown token can stand for a whole sentence of Thai.
        """
        if self._unknown not in ids:
            return not ids
        words = [size for token in ids if token != self._unknown and (size := _letters(self._token_of(token)))]
        return ids.count(self._unknown) >= len(words) or sum(words) < _LEAST_LETTERS_READ * _letters(text)

    def _is_spelled_out(self, text: str, ids: list[int]) -> bool:
        """Return whether half of the words are in a script of which the model knows only the letters.

        Any two such texts share most of their tokens, and so look alike. A single letter is a symbol, as in "5 μm".
        """
        if not any(map(self._only_spells, set(other_scripts(text)))):
            return False
        whole = {piece for token in set(ids) if len(piece := self._piece(token)) >= _LETTERS_OF_A_WORD}
        spelled = read = 0.0
        for word, weight in _weighted_words(text):
            if sum(map(self._only_spells, other_scripts(word))) > 1 and _bare(word) not in whole:
                spelled += weight
            else:
                read += weight
        return spelled > 0 and spelled >= read

    def _lacks_words_of(self, script: str) -> bool:
        """A model that has no words in any script was made to read letters, and reads these too."""
        if script == HAN:
            has_words = self._has(_LEAST_HAN_WORDS, lambda piece: script in other_scripts(piece))
        else:
            has_words = self._has(_LEAST_WORDS, lambda piece: other_scripts(piece).count(script) >= _LETTERS_OF_A_WORD)
        return not has_words and self._has(1, lambda piece: len(piece) >= _LETTERS_OF_A_WORD and piece.isalpha())

    def _has(self, count: int, is_wanted: Callable[[str], bool]) -> bool:
        pieces = (unicodedata.normalize("NFD", self._decode([token])).strip(" #") for token in range(self._size))
        return len(list(islice(filter(is_wanted, pieces), count))) == count

    def _piece(self, token: int) -> str:
        return _bare(self._decode([token]))


def _weighted_words(text: str) -> Iterator[tuple[str, float]]:
    """Yield each word, with how much it says about the text's language. Names and codes count half."""
    words = (word for word in text.split() if any(map(str.isalpha, word)))
    for position, word in enumerate(words):
        is_a_name = any(map(str.isdigit, word)) or (position > 0 and word != word.lower())
        yield word, max(0.5 if is_a_name else 1, sum(map(is_wide, word)) / _LETTERS_OF_A_WORD)


def _bare(text: str) -> str:
    return "".join(filter(str.isalpha, text)).casefold()


def _letters(text: str) -> int:
    return sum(map(str.isalnum, unicodedata.normalize("NFD", text)))
