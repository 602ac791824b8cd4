import json
import re
import string
import unicodedata

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from samples import ANY_TEXT, STORED

from toolkit.runtime.bundle.migration import FORMAT_2_SCHEME
from toolkit.runtime.core.folding import folded
from toolkit.runtime.core.scheme import SCHEME
from toolkit.runtime.core.tokenizer import Tokenizer

WORDS = Tokenizer(unit="word")
TOKENIZERS = [
    Tokenizer(unit=unit, scheme=s) for unit in ("word", "character") for s in (SCHEME, FORMAT_2_SCHEME)
]
# Characters that compose, reorder or expand when they are normalised.
RESTLESS = (
    "aeé<ḉʼİıᾈßﷺ \u00ad\u0301\u0307\u0316\u0323\u0338\u0344\u0345"
    "\u0928\u0915\u093c\u094d\u0b95\u0bc6\u0bbe\u0dd9\u0dcf\u0dca\u0f71\u0f72\u0f73\u0e33\u0e38\u0e48"
    "\u0627\u0640\u0654\ufe71かｶﾞ\u3099゛東가각ㄱㅏㄳㅋㅠ\u1100\u1161\u11a8\U00011099\U000110ba\U0001d15e"
)


def scrambled(number):
    for _ in range(2):
        number = (number + 1) * SCHEME.base % 2**53
        number ^= number >> SCHEME.shift
    return number


def defined_key(word):
    data = word.encode()
    values = [scrambled(256 * byte + before) for before, byte in zip(b"\0" + data, data, strict=False)]
    return sum(value * pow(SCHEME.base, place, 2**53) for place, value in enumerate(values)) % 2**53


def defined_words(text):
    data = b"".join(folded(character, SCHEME, False) for character in unicodedata.normalize("NFKC", text))
    tokens = re.findall(b"[0-9a-z\x80-\xff]+|[%s]+" % re.escape(string.punctuation.encode()), data)
    return [token.decode() for token in tokens]


@given(st.lists(ANY_TEXT, min_size=1, max_size=6))
@example(["", "", "12345678 123456789 1234567890123456", "a" * 255 + " " + "b" * 256 + "!" + "c" * 900])
def test_keys_are_the_same_alone_in_a_batch_and_by_definition(batch):
    together = WORDS.encode_texts(batch)
    for row, text in enumerate(batch):
        assert WORDS.words_of(text) == defined_words(text)
        defined = [defined_key(word) for word in defined_words(text)]
        assert together.row(row).tolist() == WORDS.encode_texts([text]).values.tolist() == defined


@settings(max_examples=1500)
@given(st.text(RESTLESS, max_size=5), st.sampled_from(TOKENIZERS))
def test_folding_character_by_character_gives_what_normalising_first_would(text, tokenizer):
    normal, by_character = unicodedata.normalize("NFKC", text), tokenizer.unit == "character"
    wanted = b"".join(folded(character, tokenizer.scheme, by_character) for character in normal)
    assert tokenizer.cutter.places(text)[0] == wanted


@pytest.mark.parametrize(
    "text", ["정말 재미ㅋㅋ 있다ㅠㅠ", "नमस्ते दुनिया", "น้ำดื่ม", "தமிழ்நாடு", "Привет… Straße", "مَرْحَبًا 東京😀"]
)
def test_common_scripts_are_never_normalised_as_a_whole(text, monkeypatch):
    wanted = WORDS.encode_texts([text]).values
    with monkeypatch.context() as patch:
        patch.setattr(unicodedata, "normalize", None)
        found = WORDS.encode_texts([text]).values
    assert np.array_equal(found, wanted)


def test_format_2_keys_are_those_that_its_release_gave():
    for line in STORED.with_name("format-2-keys.jsonl").read_text().splitlines():
        case = json.loads(line)
        tokenizer = Tokenizer(unit=case["unit"], scheme=FORMAT_2_SCHEME)
        assert (
            tokenizer.cutter.ngram_keys(*tokenizer.encode_texts([case["text"]]), 4).tolist() == case["keys"]
        )


def test_codes_that_look_alike_and_words_said_twice_get_keys_of_their_own():
    tokens = WORDS.encode_texts([f"{number:04} {number:04}" for number in range(10_000)])
    words, pairs = WORDS.cutter.ngram_keys(*tokens, 2)
    assert len(np.unique(words)) == 10_000 and len(np.unique(pairs)) == 20_000


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don’t STOP :-) now...", ["don", "'", "t", "stop", ":-)", "now", "..."]),
        ("東京タワーへ go", ["東", "京", "タ", "ワ", "ー", "へ", "go"]),
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया", "।"]),
        ("Straße\u00a0ＡＢ👍\ufe0f", ["strasse", "ab", "👍"]),
        ("İPTAL iptal I\u0307ptal ILIK ılık", ["iptal", "iptal", "iptal", "ilik", "ilik"]),
        ("in\u00advoice in\u200bvoice \ufeffin\u2060voice", ["invoice"] * 3),
        ("مرحـــبا مرحبا", ["مرحبا"] * 2),
    ],
)
def test_words_of_several_scripts(text, words):
    assert WORDS.words_of(text) == words


@given(ANY_TEXT | st.text(RESTLESS), st.sampled_from(["word", "character", "sentence"]))
def test_every_token_has_a_span_and_the_normal_form_changes_nothing(text, unit):
    encoder = Tokenizer(unit=unit)
    keys = encoder.encode([text]).tokens.values.tolist()
    shown, spans = encoder.locate(text)
    assert len(spans) == len(keys)
    assert all(0 <= start < end <= len(shown) for start, end in spans)
    assert encoder.encode([unicodedata.normalize("NFD", text) + "\r\n"]).tokens.values.tolist() == keys


def test_a_span_is_its_token_as_it_was_written():
    text, spans = WORDS.locate("  Straße, in\u00advoice 東京!")
    assert [text[start:end] for start, end in spans] == ["Straße", ",", "in\u00advoice", "東", "京", "!"]


def test_sentences_count_their_tokens():
    batch = Tokenizer(unit="sentence").encode(["One two. Three!\n\nFour", "", "好。很好。"])
    assert [batch.sentences.row(row).tolist() for row in range(3)] == [[3, 2, 1], [], [2, 3]]


@pytest.mark.parametrize("bits", [21, 53])
def test_only_a_token_in_the_vocabulary_gets_a_row_of_its_own(bits):
    keys = np.random.default_rng(0).choice(2**bits, 22_000, replace=False)
    rows = Tokenizer(unit="word", vocabulary=tuple(keys[:2000].tolist())).rows_of(keys)
    assert rows.tolist() == [*range(1, 2001), *[0] * 20_000]
