"""The search that decides which spans of a dump are read. A word that it missed would be a span passed over."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillspec_otel.formats.recognising import mentions_runs

WORDS = [b"skillspec.", b"harness_rsi.", b"gen_ai.", b"openinference.span.kind", b"mlflow.spanType"]


@pytest.mark.parametrize("word", WORDS)
def test_a_word_is_found_wherever_it_stands_and_only_if_it_is_whole(word):
    rng = random.Random(1)
    for before in range(600):
        for after in 0, 1, rng.randrange(2, 200):
            start, end = rng.randbytes(before), b"\0" * after
            assert mentions_runs(start + word + end)
            assert not mentions_runs(start + word[:-1] + end)


def test_no_text_has_no_word():
    assert not mentions_runs(b"")


def test_threads_can_search_at_once():
    texts = [b"gen_" * 2**18 + end for end in (b"ai.", b"")] * 100
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(mentions_runs, texts)) == [True, False] * 100
