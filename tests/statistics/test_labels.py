import pickle
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamreg as sr
from streamreg.design import arrays
from streamreg.kernels.dictionary import TextNumbering
from streamreg.statistics.labels import Codes, Index, Labels, unite
from streamreg.statistics.texts import MANY_TEXTS, Texts


def words(seed, count):
    """Of all lengths, with long shared starts, zero bytes and characters of each width."""
    rng = np.random.default_rng(seed)
    letters, starts = (
        ["a", "b", "\0", "\n", "é", "中", "😀"],
        ["", "a" * 6, "a" * 7, "customer" * 3],
    )
    return [
        starts[rng.integers(4)] + "".join(letters[k] for k in rng.integers(7, size=rng.integers(7)))
        for _ in range(count)
    ]


def spelt(labels):
    vocabulary = list(labels.vocabulary)
    assert len(set(vocabulary)) == len(vocabulary)
    return [vocabulary[key] for key in labels.keys]


def test_texts_get_the_codes_that_a_dict_gives():
    codes, expected = Codes(), {}
    for seed, count in enumerate([5, 300, 0, 3000, 40, 9000]):
        batch = words(seed, count)
        found = codes.encode(Labels(np.arange(count), Texts.of(batch) if seed % 2 else batch))
        assert found.tolist() == [expected.setdefault(word, len(expected)) for word in batch]
        codes = pickle.loads(pickle.dumps(codes)) if seed == 3 else codes
    assert list(codes.vocabulary) == list(expected)


def test_texts_with_one_hash_stay_apart():
    """Among so many, about forty pairs share all 31 bits."""
    numbering, texts = TextNumbering(), Texts.of([f"{n:012}" for n in range(400_000)])
    ids = numbering.number(texts.bounds, texts.data)
    hashes = numbering._slots[numbering._slots != 0] >> 32
    assert len(np.unique(hashes)) < len(texts)
    np.testing.assert_array_equal(ids, np.arange(len(texts)))
    np.testing.assert_array_equal(numbering.find(texts.bounds, texts.data), ids)


def test_levels_are_in_pythons_order_and_are_found():
    distinct = list(dict.fromkeys(words(0, 5000)))
    vocabulary, everything = Texts.of(distinct), np.arange(len(distinct))
    levels = Labels(everything[::2], vocabulary).levels()
    assert levels.tolist() == sorted(distinct[::2])
    assert [levels[-1], *levels[:1]] == [max(distinct[::2]), min(distinct[::2])]
    places = {word: place for place, word in enumerate(levels)}
    for index in (
        Index(levels),
        Index(np.array(levels)),
        pickle.loads(pickle.dumps(Index(levels))),
    ):
        for given in (vocabulary, Texts.of(distinct), distinct):
            found = index.find(Labels(everything, given))
            assert found.tolist() == [places.get(word, -1) for word in distinct]


@pytest.mark.parametrize("kind", ["string", "large_string", "binary", "string_view", "dictionary"])
@pytest.mark.parametrize("odd", ["plain", "e\u0301"])
def test_many_labels_are_read_as_a_few_are(kind, odd):
    given = ["unused", "é", odd, *words(1, 4 * MANY_TEXTS)]
    array = pa.array(given)
    array = array.dictionary_encode() if kind == "dictionary" else array.cast(kind)
    many, few = arrays.labels(array[1:]), arrays.labels(array[1:50])
    assert isinstance(many.vocabulary, Texts) == (odd == "plain")
    expected = [unicodedata.normalize("NFC", word) for word in given[1:]]
    assert spelt(unite([few, many, few])) == expected[:49] + expected + expected[:49]


def test_bytes_that_are_text_only_together_are_escaped():
    given = [b"\xc3", b"\xa9", *(b"%d" % n for n in range(MANY_TEXTS))]
    assert spelt(arrays.labels(pa.array(given)))[:3] == ["\\xc3", "\\xa9", "0"]


def test_text_identifiers_give_the_fit_of_numbers(tmp_path):
    rng, count = np.random.default_rng(0), 30_000
    data = pd.DataFrame({"y": rng.normal(size=count), "x": rng.normal(size=count)})
    data["number"] = pd.array(rng.integers(9000, size=count), "Int64")
    data.loc[::97, "number"] = None
    data = data.assign(text="id-" + data.number.astype("string"), year=np.arange(count) % 5)
    for name, part in enumerate([data[:20_000], data[20_000:20_100], data[20_100:]]):
        part.to_parquet(tmp_path / f"{name}.parquet")
    files = str(tmp_path / "*.parquet")
    for options in ({}, {"singletons": "drop"}):
        number, text = (
            sr.ols(f"y ~ x | {key} + year", files, cluster=key, **options)
            for key in ("number", "text")
        )
        assert (text.nobs, text.df_resid) == (number.nobs, number.df_resid)
        np.testing.assert_allclose([text.params, text.bse], [number.params, number.bse], rtol=1e-9)
    effects = text.fixef()["text"]
    expected = number.fixef()["number"].rename("id-{}".format).sort_index()
    pd.testing.assert_series_equal(effects, expected, check_names=False, atol=1e-8)
    saved = sr.Model.create(tmp_path / "model.db", "y ~ x | text + year")
    saved.update(files)
    fresh = sr.ols("y ~ x | number + year", files)
    np.testing.assert_allclose(saved.result().bse, fresh.bse, rtol=1e-9)
    rows = data.dropna()
    np.testing.assert_allclose(saved.result().predict(rows), fresh.predict(rows), atol=1e-8)
