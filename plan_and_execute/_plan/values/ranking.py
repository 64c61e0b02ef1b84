"""Ranking texts against a query by the words that they share, the rare ones counting most."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Thai, Lao, Japanese, Chinese and Korean, where spaces do not mark off each word."""
_WORD = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ies|ied|ings?|ed|es|e|y|(?<!s)s)$")
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's usual k1 and b


def best_matches(query: str, texts: Iterable[str]) -> list[int]:
    """The positions of the texts that share a word with the query, best first, by BM25.

    Ties keep their order. Each text is read only once, however the others change.
    """
    wanted, counts = set(words_of(query)), [*map(_counted, texts)]
    shared = [wanted.intersection(count) for count in counts]
    having = Counter(word for words in shared for word in words)
    rarity = {word: math.log((len(counts) + 1) / (n + 0.5)) for word, n in having.items()}
    usual_length = sum(count.total() for count in counts) / max(len(counts), 1) or 1

    def score(position: int) -> float:
        count = counts[position]
        damping = _SATURATION * (1 + _LENGTH_WEIGHT * (count.total() / usual_length - 1))
        return math.fsum(rarity[w] * count[w] / (count[w] + damping) for w in shared[position])

    return sorted((at for at, words in enumerate(shared) if words), key=score, reverse=True)


def words_of(text: str) -> list[str]:
    """Names are split at their humps, and unspaced text gives each character and each pair."""
    words = []
    for found in _WORD.finditer(_HUMP.sub(" ", unicodedata.normalize("NFKC", text)).casefold()):
        if run := found[1]:
            words += [*run, *(run[at : at + 2] for at in range(len(run) - 1))]
        else:
            words.append(_ENDING.sub("", found[0]))
    return words


@lru_cache(maxsize=20_000)
def _counted(text: str) -> Counter[str]:
    return Counter(words_of(text))
