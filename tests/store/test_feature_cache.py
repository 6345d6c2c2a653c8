import os
import shutil
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.backbones.images import Visual
from lavis_hybridprompt.store.feature_cache import DEFAULT_GB, FeatureCache, affordable_gb

examples = settings(
    derandomize=True,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
FOUR_ENTRIES_GB = 44_000 / 1e9


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("lavis_hybridprompt.store.feature_cache.cache_folder", lambda: tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 40))
    return tmp_path / "features"


def visual(rows=100):
    """100 bytes a row."""
    return Visual(torch.arange(rows * 25.0).view(rows, 25))


def held(cache, digests, encoder="encoder"):
    return "".join(digest for digest in digests if cache.get(encoder, digest))


@examples
@given(st.sampled_from([torch.float32, torch.bfloat16]), st.booleans(), st.lists(st.text(), max_size=3))
def test_an_entry_comes_back_exactly(dtype, boxes, tags):
    corners, pooled = (torch.rand(3, 4), None) if boxes else (None, torch.rand(2, 7))
    stored = Visual(torch.randn(7, 3).to(dtype).T, corners, tuple(tags), pooled)
    FeatureCache().put("encoder", "image", stored)
    found = FeatureCache().get("encoder", "image")
    assert found.features.dtype == dtype and found.features.equal(stored.features)
    assert found.tags == stored.tags
    assert found.boxes.equal(stored.boxes) if boxes else found.boxes is None
    assert found.pooled is None if boxes else found.pooled.equal(pooled)


def test_another_image_or_encoder_misses():
    FeatureCache().put("encoder", "a", visual())
    assert held(FeatureCache(), "ab") == "a"
    assert held(FeatureCache(), "ab", "other encoder") == ""


def test_any_cut_or_changed_byte_is_a_miss_and_is_then_replaced(folder):
    cache = FeatureCache()
    cache.put("encoder", "a", Visual(torch.ones(2, 2), torch.ones(2, 4), ("cat", "dog")))
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            entry.write_bytes(damaged)
            assert cache.get("encoder", "a") is None
    cache.put("encoder", "a", visual())
    assert cache.get("encoder", "a").features.equal(visual().features)


@examples
@given(st.lists(st.tuples(st.integers(1, 500), st.booleans()), max_size=20))
def test_the_folder_never_exceeds_the_limit(folder, puts):
    shutil.rmtree(folder, ignore_errors=True)
    cache = FeatureCache(FOUR_ENTRIES_GB)
    for number, (rows, new_run) in enumerate(puts):
        if new_run:
            for path in folder.glob("*"):
                os.utime(path, (number, number))
            cache = FeatureCache(FOUR_ENTRIES_GB)
        cache.put(
            "encoder", str(number), Visual(visual(rows).features, torch.ones(rows, 4), ("é",) * (rows % 50))
        )
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 44_000


def test_a_run_that_outgrows_the_cache_keeps_its_first_entries():
    cache = FeatureCache(FOUR_ENTRIES_GB)
    for digest in "abcdef":
        cache.put("encoder", digest, visual())
    assert held(cache, "abcdef") == "abcd"


def test_room_is_made_from_the_oldest_entries_that_this_run_has_not_read(folder):
    earlier, aged = FeatureCache(FOUR_ENTRIES_GB), set()
    for time, digest in enumerate("abcd"):
        earlier.put("encoder", digest, visual())
        (path,) = set(folder.iterdir()) - aged
        os.utime(path, (time, time))
        aged.add(path)
    cache = FeatureCache(FOUR_ENTRIES_GB)
    cache.get("encoder", "a")
    cache.put("encoder", "e", visual())
    assert held(cache, "abcde") == "acde"


def test_a_nearly_full_disk_is_left_to_the_checkpoints(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 30))
    FeatureCache().put("encoder", "a", visual())
    assert FeatureCache().get("encoder", "a") is None


def test_an_unusable_folder_is_only_a_miss(folder):
    folder.write_text("not a folder")
    FeatureCache().put("encoder", "a", visual())
    assert FeatureCache().get("encoder", "a") is None


@pytest.mark.parametrize(
    ("needed", "free", "least", "most"),
    [
        (1, 1000, DEFAULT_GB, DEFAULT_GB),
        (109, 1000, 109, 200),
        (109, 100, 50, 50),
        (109, 8, 2, 3),
        (1, 2, 0, 0),
    ],
)
def test_the_default_limit_follows_the_data_and_the_free_disk(monkeypatch, needed, free, least, most):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free * 1e9))
    assert least <= affordable_gb(needed) <= most
