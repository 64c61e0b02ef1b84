"""Ranking texts against a query by the words that they share, the rare ones counting most."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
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

    Ties keep their order. The same texts are indexed only once.
    """
    index = _index(tuple(texts))
    scores: defaultdict[int, float] = defaultdict(float)
    for word in dict.fromkeys(words_of(query)):
        for position, weight in index.get(word, ()):
            scores[position] += weight
    return sorted(scores, key=lambda position: (-scores[position], position))


def words_of(text: str) -> list[str]:
    """Names are split at their humps, and unspaced text gives each character and each pair."""
    words = []
    for found in _WORD.finditer(_HUMP.sub(" ", unicodedata.normalize("NFKC", text)).casefold()):
        if run := found[1]:
            words += [*run, *(run[at : at + 2] for at in range(len(run) - 1))]
        else:
            words.append(_ENDING.sub("", found[0]))
    return words


@lru_cache(maxsize=8)
def _index(texts: tuple[str, ...]) -> dict[str, list[tuple[int, float]]]:
    """By word: each text that has it, and what it adds to that text's score."""
    counts = [Counter(words_of(text)) for text in texts]
    having = Counter(word for count in counts for word in count)
    usual_length = sum(count.total() for count in counts) / max(len(texts), 1) or 1
    index = defaultdict(list)
    for position, count in enumerate(counts):
        damping = _SATURATION * (1 + _LENGTH_WEIGHT * (count.total() / usual_length - 1))
        for word, times in count.items():
            rarity = math.log((len(texts) + 1) / (having[word] + 0.5))
            index[word].append((position, rarity * times / (times + damping)))
    return index
