import sqlite3
from contextlib import closing

import pytest
from teaching import NARROW, answers, pairs, photo, tiny
from tiny_dinov2 import tiny_settings

from everlearn import Classifier, InputError


def test_a_fast_model_stays_fast_and_is_never_mixed_with_another(weights, tmp_path):
    fast = Classifier(settings=tiny_settings(weights, method__views=NARROW), fast=True)
    fast.learn(pairs("red", "blue"))
    fast.save(path := tmp_path / "model")
    images = [photo("red", 9), photo("blue", 9)]
    assert [each.top[0].label for each in fast.predict(images)] == ["red", "blue"]
    assert (fast.embed(images)[0] == fast.embed(images[0])[0]).all()
    assert (fast.embed(images) != tiny(weights, method__views=NARROW).embed(images)).any()
    assert answers(Classifier.load(path)) == pytest.approx(answers(fast), abs=1e-5)
    with pytest.raises(InputError, match=r"classifier\.fast=True, not False"):
        fast.merge(tiny(weights, method__views=NARROW))
    with pytest.raises(InputError, match="no fast mode"):
        Classifier("er", fast=True)

    with closing(sqlite3.connect(path)) as db, db:
        newer = "json_set(value, '$.int8_recipe', 2)"
        db.execute(f"UPDATE facts SET value = {newer} WHERE key = 'encoding'")
    with pytest.raises(InputError, match="Upgrade everlearn"):
        Classifier.load(path).predict(images)
