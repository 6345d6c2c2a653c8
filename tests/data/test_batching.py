from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.data.batching import answering_batches, distinct_images, training_steps
from lavis_hybridprompt.data.records import Record


def records_on(images):
    return [Record(number, f"/{image}.jpg", "What is this?") for number, image in enumerate(images)]


def joined(batches):
    return [place for batch in batches for place in batch]


record_lists = st.lists(st.integers(0, 20), max_size=80).map(records_on)


@settings(derandomize=True, deadline=None)
@given(records=record_lists, size=st.integers(1, 20))
def test_each_question_is_answered_once_and_an_image_is_split_only_if_it_must_be(records, size):
    batches = answering_batches(records, size)
    assert sorted(joined(batches)) == list(range(len(records)))
    assert all(0 < len(batch) <= size for batch in batches)
    visits = Counter(image for batch in batches for image in {records[place].image for place in batch})
    questions = Counter(record.image for record in records)
    assert all(visits[image] == 1 for image, count in questions.items() if count <= size)


def test_a_batch_holds_a_bounded_number_of_images():
    assert max(map(len, answering_batches(records_on(range(1000)), 1000))) <= 64


@settings(derandomize=True, deadline=None)
@given(records=record_lists, size=st.integers(1, 4), accumulation=st.integers(1, 3), world=st.integers(1, 4))
def test_processes_and_accumulation_only_divide_the_same_steps(records, size, accumulation, world):
    whole = training_steps(records, "seed", size * accumulation * world, 1, 0, 1)
    assert sorted(joined(batch for step in whole for batch in step.batches)) == list(range(len(records)))
    ranks = [training_steps(records, "seed", size, accumulation, rank, world) for rank in range(world)]
    for step, *parts in zip(whole, *ranks, strict=True):
        shared = [pair for part in parts for pair in zip(part.batches, part.shares, strict=True)]
        assert joined(batch for batch, share in shared if share) == joined(step.batches)
        assert all(share in (0, len(batch) / len(joined(step.batches))) for batch, share in shared)
        assert all(0 < len(batch) <= size for batch, _ in shared)
        # Even a process with no question has a batch, since the others wait for its gradient.
        assert all(1 <= len(part.batches) <= accumulation for part in parts)


def test_the_order_follows_the_seed_and_not_where_the_images_lie():
    images = [number // 3 for number in range(60)]
    here, there = records_on(images), records_on(f"other/{99 - image}" for image in images)
    assert training_steps(here, "0", 8, 1, 0, 1) == training_steps(there, "0", 8, 1, 0, 1)
    assert training_steps(here, "0", 8, 1, 0, 1) != training_steps(here, "1", 8, 1, 0, 1)


def test_distinct_images_keep_their_first_order():
    assert distinct_images(records_on("babc")) == (["/b.jpg", "/a.jpg", "/c.jpg"], [0, 1, 0, 2])
