from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.reports.baselines import compare_with_baselines

TRUTH = (
    [("Is it big?", "yes")] * 8 + [("Is it big?", "no")] * 2 + [("Which?", f"item {n}") for n in range(10)]
)
RECORDS = [Record(n, f"/{n}.png", question, (answer,)) for n, (question, answer) in enumerate(TRUTH)]
RIGHT = [answer for _, answer in TRUTH]


def test_a_good_total_does_not_hide_yes_no_answers_that_lose_to_yes():
    result = compare_with_baselines(RECORDS, ["no"] * 10 + RIGHT[10:], "exact_match")
    assert result.accuracies == {"question_only": 40, "majority": 40}
    assert result.warnings == [
        "On the 10 yes/no questions, the model (20.0) does not beat always answering 'yes' (80.0)."
    ]


def test_a_tie_does_not_beat_a_baseline_unless_it_is_perfect():
    answers = [*RIGHT[:19], "?"]
    assert compare_with_baselines(RECORDS, answers, "exact_match", untrained=answers).warnings == [
        "On the 20 questions, the model (95.0) does not beat the untrained model (95.0)."
    ]
    assert compare_with_baselines(RECORDS, RIGHT, "exact_match", untrained=RIGHT).warnings == []


def test_the_training_rows_give_the_guesses():
    train = [RECORDS[9], RECORDS[10], RECORDS[10]]
    result = compare_with_baselines(RECORDS, ["?"] * 20, "exact_match", train=train)
    assert result.accuracies == {"question_only": 15, "majority": 5}
    assert "from the question alone, without the image (15.0)" in result.warnings[0]
    assert "always answering 'no' (20.0)" in result.warnings[-1]


def test_abstaining_is_not_held_against_the_model():
    assert compare_with_baselines(RECORDS, [None] * 18 + RIGHT[18:], "exact_match").warnings == []
    assert compare_with_baselines(RECORDS, [None] * 20, "exact_match").warnings == []
