from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.metrics.baselines import majority_guesses, question_only_guesses


def records(*rows):
    return [Record(n, image, question, (answer,)) for n, (image, question, answer) in enumerate(rows)]


def test_guesses_come_from_the_training_rows_and_back_off_to_the_opening_words():
    train = records(
        *[("a", "Is it big?", "no")] * 3,
        ("b", "Is it round?", "yes"),
        ("b", "What colour is the car?", "red"),
    )
    asked = records(("b", "is it  round", "?"), ("c", "What colour is it?", "?"), ("c", "Why?", "?"))
    assert question_only_guesses(asked, train) == ["yes", "red", "no"]
    assert majority_guesses(asked, train) == ["no"] * 3


def test_without_them_a_row_never_learns_from_its_own_image():
    asked = records(
        *[("a", "Who?", "ann")] * 9, ("b", "Who?", "bob"), ("c", "What?", "cup"), ("d", "What?", "Cup")
    )
    assert question_only_guesses(asked) == ["bob"] * 9 + ["ann", "cup", "cup"]
    assert majority_guesses(asked) == ["cup"] * 9 + ["ann"] * 3
    assert majority_guesses(asked[:9]) == [None] * 9


def test_a_balanced_set_is_guessed_half_right_rather_than_all_wrong():
    asked = records(*((str(n), "Is it?", ("yes", "no")[n % 2]) for n in range(40)))
    assert majority_guesses(asked) == question_only_guesses(asked) == ["yes"] * 40
