import os
import shutil
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.backbones.images import Visual
from lavis_hybridprompt.store.feature_cache import FeatureCache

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


def held(cache, digests):
    return "".join(digest for digest in digests if cache.get(digest))


@examples
@given(st.sampled_from([torch.float32, torch.bfloat16]), st.booleans(), st.lists(st.text(), max_size=3))
def test_an_entry_comes_back_exactly(dtype, boxes, tags):
    stored = Visual(torch.randn(7, 3).to(dtype).T, torch.rand(3, 4) if boxes else None, tuple(tags))
    FeatureCache("encoder").put("image", stored)
    found = FeatureCache("encoder").get("image")
    assert found.features.dtype == dtype and found.features.equal(stored.features)
    assert found.tags == stored.tags
    assert found.boxes.equal(stored.boxes) if boxes else found.boxes is None


def test_another_image_or_encoder_misses():
    FeatureCache("encoder").put("a", visual())
    assert held(FeatureCache("encoder"), "ab") == "a"
    assert held(FeatureCache("other encoder"), "ab") == ""


def test_any_cut_or_changed_byte_is_a_miss_and_is_then_replaced(folder):
    cache = FeatureCache("encoder")
    cache.put("a", Visual(torch.ones(2, 2), torch.ones(2, 4), ("cat", "dog")))
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            entry.write_bytes(damaged)
            assert cache.get("a") is None
    cache.put("a", visual())
    assert cache.get("a").features.equal(visual().features)


@examples
@given(st.lists(st.tuples(st.integers(1, 500), st.booleans()), max_size=20))
def test_the_folder_never_exceeds_the_limit(folder, puts):
    shutil.rmtree(folder, ignore_errors=True)
    cache = FeatureCache("encoder", FOUR_ENTRIES_GB)
    for number, (rows, new_run) in enumerate(puts):
        if new_run:
            for path in folder.glob("*"):
                os.utime(path, (number, number))
            cache = FeatureCache("encoder", FOUR_ENTRIES_GB)
        cache.put(str(number), Visual(visual(rows).features, torch.ones(rows, 4), ("é",) * (rows % 50)))
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 44_000


def test_a_run_that_outgrows_the_cache_keeps_its_first_entries():
    cache = FeatureCache("encoder", FOUR_ENTRIES_GB)
    for digest in "abcdef":
        cache.put(digest, visual())
    assert held(cache, "abcdef") == "abcd"


def test_room_is_made_from_the_oldest_entries_that_this_run_has_not_read(folder):
    earlier, aged = FeatureCache("encoder", FOUR_ENTRIES_GB), set()
    for time, digest in enumerate("abcd"):
        earlier.put(digest, visual())
        (path,) = set(folder.iterdir()) - aged
        os.utime(path, (time, time))
        aged.add(path)
    cache = FeatureCache("encoder", FOUR_ENTRIES_GB)
    cache.get("a")
    cache.put("e", visual())
    assert held(cache, "abcde") == "acde"


def test_a_nearly_full_disk_is_left_to_the_checkpoints(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 30))
    FeatureCache("encoder").put("a", visual())
    assert FeatureCache("encoder").get("a") is None


def test_an_unusable_folder_is_only_a_miss(folder):
    folder.write_text("not a folder")
    FeatureCache("encoder").put("a", visual())
    assert FeatureCache("encoder").get("a") is None
