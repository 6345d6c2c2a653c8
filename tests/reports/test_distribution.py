from lavis_hybridprompt.reports.distribution import group_by_topic
from lavis_hybridprompt.reports.explanation import RankedAnswer


def test_topics_and_answers_are_ranked_and_dots_sit_on_a_logarithmic_axis():
    answers = [("two", 0.0, None), ("red", 0.001, "color"), ("blue", 0.999, "color")]
    color, other = group_by_topic([RankedAnswer(*answer) for answer in answers])
    assert (color.name, color.probability, other.name) == ("color", 1, "no topic")
    assert [ranked.answer for ranked in color.answers] == ["blue", "red"]
    assert (color.dots, other.dots) == ("M25 50.0h0M75 0.0h0", "M50 100.0h0")
