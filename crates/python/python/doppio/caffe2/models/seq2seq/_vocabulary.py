"""Numbering the words of a corpus."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

PAD_ID, GO_ID, EOS_ID, UNK_ID = range(4)
PAD, GO, EOS, UNK = "<PAD>", "<GO>", "<EOS>", "<UNK>"


def gen_vocab(corpus: str, unk_threshold: int) -> dict[str, int]:
    """Numbers the four special tokens, then the words of a file that occur more often than that."""
    with open(corpus) as lines:
        counts = Counter(word for line in lines for word in line.split())
    frequent = (word for word, count in counts.items() if count > unk_threshold)
    words = dict.fromkeys([PAD, GO, EOS, UNK, *frequent])
    return {word: number for number, word in enumerate(words)}


def get_numberized_sentence(sentence: str, vocab: Mapping[str, int]) -> list[int]:
    """The number of each word, or that of `UNK`."""
    return [vocab.get(word, vocab[UNK]) for word in sentence.split()]
