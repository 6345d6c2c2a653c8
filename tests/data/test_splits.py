import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.splits import drop_repeats, hold_out_by_image, shared_images, take_shots
from lavis_hybridprompt.errors import InputError

image_numbers = st.lists(st.integers(0, 15), min_size=2).filter(
    lambda images: len({n // 2 for n in images}) > 1
)


def data(images, folder="/data"):
    """Images 0 and 1 are copies of each other, as are 2 and 3, and so on."""
    records = [Record(n, f"{folder}/{image}.jpg", "What?") for n, image in enumerate(images)]
    return records, {f"{folder}/{image}.jpg": f"digest{image // 2}" for image in images}


def ids(records):
    return [record.question_id for record in records]


@settings(derandomize=True, deadline=None)
@given(image_numbers, st.floats(0.01, 0.99), st.integers(0, 9))
def test_holding_out_divides_the_rows_by_image_wherever_they_live(images, share, seed):
    records, digests = data(images)
    kept, held = hold_out_by_image(records, digests, share, seed)
    assert kept and held
    assert sorted(ids(kept + held)) == ids(records)
    assert shared_images(kept, held, digests) == 0
    assert ids(hold_out_by_image(*data(images, "/elsewhere"), share, seed)[1]) == ids(held)


def test_the_held_size_follows_the_share_and_the_cap_and_the_choice_follows_the_seed():
    records, digests = data(range(1000))
    held = hold_out_by_image(records, digests, 0.2, 0)[1]
    assert len(held) == 200
    assert len(hold_out_by_image(records, digests, 0.2, 0, at_most=50)[1]) == 50
    assert hold_out_by_image(records, digests, 0.2, 1)[1] != held


def test_one_image_cannot_be_divided():
    with pytest.raises(InputError, match="one image"):
        hold_out_by_image(*data([0, 1]), 0.5, 0)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 99), st.integers(0, 9))
def test_shots_are_exact_nested_and_on_few_images(count, seed):
    images = list(range(20)) * 5
    shots = take_shots(data(images)[0], count, seed)
    assert len(set(ids(shots))) == count
    assert len({record.image for record in shots}) == -(-count // 5)
    assert set(ids(shots)) < set(ids(take_shots(data(images, "/elsewhere")[0], count + 1, seed)))


def test_too_many_shots():
    with pytest.raises(InputError, match="3 shots from 2"):
        take_shots(data([0, 2])[0], 3, 0)


def test_repeats_are_found_across_copies_and_spellings():
    digests = {"/a": "same", "/copy": "same", "/b": "other"}
    scored = [Record(0, "/a", "Is it red?")]
    train = [Record(1, "/copy", " is it  RED . "), Record(2, "/b", "Is it red?"), Record(3, "/a", "Is it?")]
    assert ids(drop_repeats(train, scored, digests)) == [2, 3]
    assert shared_images(train, scored, digests) == 1
