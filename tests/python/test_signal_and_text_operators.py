"""Fourier transforms, and the operators on strings."""

import numpy as np
import pytest

from operator_kit import check, draw, ints, refuses


def parts(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32)


def strings(*values):
    return np.array(values, object)


@pytest.mark.parametrize("length", [1, 2, 5, 8, 12, 400, 4096])
def test_fourier_transform(length):
    x = draw(2, 9, 3, 2)
    signal = x[..., 0] + 1j * x[..., 1].astype(np.float64)
    size = np.int64(length)
    check("DFT", 17, [x, size], expected=[parts(np.fft.fft(signal, length, 1))])
    check("DFT", 20, [x, size], expected=[parts(np.fft.ifft(signal, length, 2))], inverse=1)
    spectrum = parts(np.fft.rfft(signal.real, length, 0))
    check("DFT", 20, [x[..., :1], size, np.int64(0)], expected=[spectrum], onesided=1)
    real = np.fft.irfft(signal, length, 1)[..., None].astype(np.float32)
    check("DFT", 17, [x, size], expected=[real], inverse=1, onesided=1)


def test_short_time_transform():
    check("STFT", 17, [draw(2, 50, 1), np.int64(7), draw(12)], atol=1e-4)
    refuses("STFT", 17, [draw(1, 5, 1), np.int64(1), draw(6)], "does not fit")
    refuses("STFT", 17, [draw(1, 5, 1), np.int64(0), draw(4)], "positive")


def test_strings_join_split_and_move():
    text = strings(" a  b c ", "", "één,,twee")
    check("StringConcat", 20, [text, strings("x", "yz").reshape(2, 1)])
    check("StringSplit", 20, [text], outputs=2)
    pieces = strings(" a  b c ", "", "", "", "één", ",twee").reshape(3, 2)
    check("StringSplit", 20, [text], expected=[pieces, ints(1, 1, 2)], delimiter=",", maxsplit=1)
    check("Gather", 13, [text, ints(2, 0)])
    check("Where", 16, [np.array([True, False, True]), text, strings("-")])


def test_normalizer_knows_more_than_ascii():
    node = {"stopwords": ["ÉÉN"], "case_change_action": "UPPER"}
    words = strings("één", "Ωmega", "ñ")
    check("StringNormalizer", 10, [words], expected=[strings("ΩMEGA", "Ñ")], **node)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tf_idf(mode):
    node = {
        "mode": mode,
        "min_gram_length": 1,
        "max_gram_length": 3,
        "max_skip_count": 2,
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [4, 0, 2, 1, 3],
        "weights": [0.5, 2.0, 3.0, 4.0, 5.0],
    }
    pool = [0, 1, 0, 1, 2, 2, 1, 0, 2]
    tokens = draw(2, 12, dtype=np.int64) % 3
    check("TfIdfVectorizer", 9, [tokens], pool_int64s=pool, **node)
    words = tokens[0].astype(str).astype(object)
    check("TfIdfVectorizer", 9, [words], pool_strings=[str(token) for token in pool], **node)


def test_normalizer_in_the_c_locale_knows_only_ascii():
    node = {"stopwords": ["THE"], "case_change_action": "LOWER", "locale": "C"}
    check("StringNormalizer", 10, [strings("ÉA", "The", "Z@[")], **node)


TEXTS = strings("a bb, één  c.d", "", " ,", "naïve_x 42\n")


@pytest.mark.parametrize(
    "node",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"[^ ,]+", "mincharnum": 3},
        {"tokenexp": r"\b\w\w+\b|\pL"},
        {"tokenexp": "."},
        {"separators": [" ", r"\.", "é", ",+"], "mincharnum": 2},
        {"separators": [" *"]},
        {"separators": [""]},
    ],
    ids=str,
)
def test_tokenizer(node):
    node = {"domain": "com.microsoft", "mincharnum": 1, "pad_value": "#"} | node
    check("Tokenizer", 20, [TEXTS], mark=0, **node)
    check("Tokenizer", 20, [TEXTS.reshape(2, 2)], mark=1, **node)


def test_texts_with_no_tokens_have_no_marks():
    node = {"domain": "com.microsoft", "mincharnum": 1, "pad_value": "#", "tokenexp": "z"}
    check("Tokenizer", 20, [TEXTS], mark=1, **node)


def test_regular_expressions():
    check("RegexFullMatch", 20, [TEXTS], pattern=r"(?i)A.*\.D|\PL*")
    # A matcher that backtracks would never finish.
    check("RegexFullMatch", 20, [strings("a" * 99)], pattern="(a*)*b", expected=[[False]])
    refuses("RegexFullMatch", 20, [TEXTS], r'"\(a" is malformed', pattern="(a")


def test_unique_strings():
    words = strings("b", "é", "", "b", "ab", "é").reshape(3, 2)
    check("Unique", 11, [words], outputs=4)
    check("Unique", 11, [words[[0, 1, 0]]], outputs=4, axis=0, sorted=0)
