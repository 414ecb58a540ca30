import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from tagpipe.features import tfidf_cache
from tagpipe.features.encoders.terms import any_script_terms
from tagpipe.features.encoders.tfidf import Tfidf
from tagpipe.features.tfidf_cache import fit_cached
from tagpipe.runtime.errors import TagpipeError
from tests.helpers import text_graph, topic_graph, vectors

TEXTS = topic_graph(60).texts
# Three topics in each language: animals, weather and travel.
VOCABULARIES = {
    "chinese": ["猫 狗 熊猫 老虎 兔子 大象", "雨 雪 台风 晴天 温度 闪电", "车 船 飞机 护照 酒店 行李"],
    "japanese": [
        "猫 いぬ パンダ うさぎ 象 きつね",
        "雨 ゆき 台風 晴れ かみなり 気温",
        "電車 ふね ホテル 旅券 きっぷ 空港",
    ],
    "thai": ["แมว หมา ช้าง เสือ กระต่าย ลิง", "ฝน หิมะ พายุ แดด เมฆ หมอก", "รถไฟ เรือ โรงแรม ตั๋ว สนามบิน กระเป๋า"],
    "khmer": ["ឆ្មា ឆ្កែ ដំរី ខ្លា ទន្សាយ ស្វា", "ភ្លៀង ព្រិល ព្យុះ ពពក ខ្យល់ អ័ព្ទ", "ឡាន ទូក សណ្ឋាគារ សំបុត្រ យន្តហោះ វ៉ាលី"],
}


def test_english_keeps_the_cosines_of_scikit_learn_and_its_recipe():
    texts = [*TEXTS, "the old river of Tokyo (東京), and a cafe\u0301", "❤️❤️ red"]
    fitted = Tfidf.fit(texts)
    x, weights = fitted.encode(texts), TfidfVectorizer(sublinear_tf=True, stop_words="english").fit_transform(texts)
    np.testing.assert_allclose(fitted.weights(texts).toarray(), weights.toarray(), atol=1e-6)
    np.testing.assert_allclose(x @ x.T, (weights @ weights.T).toarray(), atol=1e-4)
    assert fitted.recipe == {"model": "tfidf"}
    assert not fitted.encode(["", "unheard of"]).any()
    with pytest.raises(TagpipeError, match="no usable words"):
        Tfidf.fit(["", "the"])


@given(st.text(st.characters(codec="ascii")))
def test_both_tokenisations_read_ascii_alike(text):
    assert any_script_terms(text) == TfidfVectorizer().build_tokenizer()(text)


@pytest.mark.parametrize("language", VOCABULARIES)
def test_an_unspaced_script_separates_topics(language):
    random, y = np.random.default_rng(0), np.arange(90) % 3
    texts = ["".join(random.choice(VOCABULARIES[language][topic].split(), 4)) for topic in y]
    block = vectors(text_graph(texts), "tfidf")
    centroids = np.stack([block.x[:30][y[:30] == topic].mean(axis=0) for topic in range(3)])
    assert np.array_equal((block.x[30:] @ centroids.T).argmax(axis=1), y[30:])
    assert block.recipe == {"model": "tfidf", "tokenisation": "any-script"}


@pytest.mark.parametrize("text", ["किताब की भाषा", "தமிழ் மொழி", "বাংলা ভাষা", "ಕನ್ನಡ ಭಾಷೆ", "كَتَبَ الوَلَدُ"])
def test_words_keep_their_vowel_signs(text):
    assert Tfidf.fit([text]).words == sorted(text.split())


def test_kana_give_triples_and_han_characters_count_alone():
    assert any_script_terms("猫とパンダ") == ["猫", "猫と", "とパ", "パン", "ンダ", "パンダ"]


def test_spellings_that_look_alike_give_the_same_terms():
    assert any_script_terms("ﾊﾟﾝﾀﾞ、ｇｐｕ２台") == any_script_terms("パンダ gpu2 台")
    assert any_script_terms(unicodedata.normalize("NFD", "tiếng 한국어 がっこう")) == any_script_terms(
        "tiếng 한국어 がっこう"
    )
    assert any_script_terms("क्\u200dषमा") == ["क्षमा"]


def test_a_saved_state_keeps_its_tokenisation():
    fitted = Tfidf.fit(["熊猫老虎", "飞机护照"])
    description, arrays = fitted.state()
    restored = Tfidf.from_state(json.loads(json.dumps(description)), arrays)
    assert np.array_equal(restored.encode(["老虎兔子"]), fitted.encode(["老虎兔子"]))
    old = Tfidf.from_state({"words": ["熊猫老虎", "老虎"]}, {"idf": np.ones(2), "components": np.eye(2)})
    assert old.encode(["熊猫老虎"]).tolist() == [[1, 0]]


@pytest.mark.parametrize("large", [False, True])
def test_an_unchanged_corpus_is_not_fitted_again(monkeypatch, large):
    monkeypatch.setattr("tagpipe.runtime.scratch.is_large", lambda *_: large)
    first, second = fit_cached(TEXTS), fit_cached(list(TEXTS))
    assert (first.cached, second.cached, second.work.seconds) == (False, True, first.work.seconds)
    assert np.array_equal(first.x, second.x)
    assert np.array_equal(second.tfidf.encode(TEXTS), first.x)
    moved = [TEXTS[0][:-1], TEXTS[0][-1] + TEXTS[1], *TEXTS[2:]]
    assert not any(fit_cached(other).cached for other in (moved, TEXTS[::-1], TEXTS[1:]))


def test_a_damaged_fit_is_noticed_and_fitted_again(cache, cli, caplog):
    expected = fit_cached(TEXTS).x
    (path,) = cache.glob("tfidf/*/*")
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert cli("cache", "verify", "--json").json["damaged"] == [str(path)]
    again = fit_cached(TEXTS)
    assert not again.cached
    assert np.array_equal(again.x, expected)
    assert cli("cache", "list", "--json").json["tfidf"]["fits"] == 1
    assert cli("cache", "remove", "tfidf").out.strip() == "Removed 1 entry."


def test_a_cache_that_cannot_be_written_costs_only_the_next_fit(cache):
    cache.write_text("a file, where the folder should be")
    assert np.array_equal(fit_cached(TEXTS).x, Tfidf.fit(TEXTS).encode(TEXTS))


def test_the_oldest_fits_make_room(cache, monkeypatch):
    fit_cached(TEXTS)
    monkeypatch.setattr(tfidf_cache, "MAX_BYTES", 1.5 * next(cache.glob("tfidf/*/*")).stat().st_size)
    fit_cached(TEXTS[1:])
    assert [fit_cached(texts).cached for texts in (TEXTS[1:], TEXTS)] == [True, False]
