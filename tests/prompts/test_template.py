from lavis_hybridprompt.prompts.cloze import to_cloze
from lavis_hybridprompt.prompts.template import Filling, Slot, cloze_pieces, prior_pieces


def spelt(pieces):
    return " ".join(str(piece) for piece in pieces if piece)


def test_the_open_template_is_the_papers():
    pieces = [*cloze_pieces(to_cloze("What color is the bus?")), *prior_pieces(None, 2)]
    assert spelt(pieces) == (
        "the bus is [ANS] color which is a [TOP] such as [S1] [S2] [S3] "
        "and we can notice that [SOFT1] [SOFT2]"
    )


def test_a_filling_replaces_the_topic_and_sample_slots():
    pieces = prior_pieces(Filling("color", ("white", "blue", "red")), 1)
    assert spelt(pieces) == "which is a color such as white blue red and we can notice that [SOFT1]"


def test_no_lead_in_is_left_without_its_samples_or_soft_prompts():
    assert spelt(prior_pieces(Filling("organ", ()), 0)) == "which is a organ"


def test_typed_slot_names_are_text():
    pieces = [*cloze_pieces(to_cloze("Is [ANS] a [TOP]?")), *prior_pieces(Filling("[TOP]", ("[S1]",)), 0)]
    assert [piece for piece in pieces if isinstance(piece, Slot)] == [Slot("ANS")]
