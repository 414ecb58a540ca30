"""Splitting texts into TF-IDF's terms, in any script."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal

import regex

# `words` is scikit-learn's pattern: runs of two or more letters or digits. `any-script` is `any_script_terms`.
Tokenisation = Literal["words", "any-script"]
MISREAD_SHARE = 0.2  # of one text's characters; an English text that quotes a foreign name stays below it

_CJK = r"[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{scx=Hangul}]&&[\p{L}\p{Nl}]]"
_SOUTHEAST_ASIAN = r"[\p{Line_Break=Complex_Context}&&\p{L}]"  # Thai, Lao, Khmer, Burmese and the Tai scripts
_SPACED = rf"[[\p{{L}}\p{{N}}_]--{_CJK}--{_SOUTHEAST_ASIAN}]"
_RUN = regex.compile(
    rf"((?:{_CJK}\p{{M}}*)+)|((?:{_SOUTHEAST_ASIAN}\p{{M}}*)+)|({_SPACED}[{_SPACED}\p{{M}}]+)", regex.V1
)
_MISREAD = regex.compile(rf"{_CJK}|{_SOUTHEAST_ASIAN}|(?<=\p{{L}}\p{{M}}*)\p{{M}}", regex.V1)
_LETTER_WITH_MARKS = regex.compile(r"\P{M}\p{M}*")
_KANA_RUN = regex.compile(r"[\p{Katakana}ー]{3,}|\p{Hiragana}{3,}")
_HAN = regex.compile(r"\p{Han}")
# Joiners and variation selectors change how a word is drawn, and not which word it is.
_INVISIBLE = regex.compile(r"[\p{Join_Control}\p{Variation_Selector}]")


def choose_tokenisation(texts: Iterable[str]) -> Tokenisation:
    """Keep `words` unless it would misread a good part of some text: an unspaced script, or combining vowel signs."""
    misread = (len(_MISREAD.findall(text)) > MISREAD_SHARE * len(text) for text in texts if not text.isascii())
    return "any-script" if any(misread) else "words"


def any_script_terms(text: str) -> list[str]:
    """Words with their combining marks, and character n-grams where no spaces mark the words.

    Chinese, Japanese and Korean give pairs of characters, and each Han character by itself, since many are words.
    Kana and the Southeast Asian scripts have few letters and longer words, so they give pairs and triples.

    >>> any_script_terms("रोटी and 米饭")
    ['रोटी', 'and', '米', '饭', '米饭']
    """
    terms = []
    for cjk, southeast_asian, word in _RUN.findall(_INVISIBLE.sub("", text)):
        run = unicodedata.normalize("NFKC", cjk or southeast_asian or word)
        if word:
            terms.append(run)
        elif cjk:
            terms += _HAN.findall(run) + _ngrams(run, 2) or [run]
            terms += [triple for kana in _KANA_RUN.findall(run) for triple in _ngrams(kana, 3)]
        else:
            letters = _LETTER_WITH_MARKS.findall(run)
            terms += _ngrams(letters, 2) + _ngrams(letters, 3) or [run]
    return terms


def _ngrams(letters: Sequence[str], size: int) -> list[str]:
    return ["".join(letters[start : start + size]) for start in range(len(letters) - size + 1)]
