"""The hybrid prompt template (the paper's weak prompt concatenation)."""

from dataclasses import dataclass

from lavis_hybridprompt.prompts.cloze import Cloze


@dataclass(frozen=True)
class Slot:
    """A place in the template. Its own type keeps it apart from anything that a user can type."""

    name: str

    def __str__(self) -> str:
        return f"[{self.name}]"


@dataclass(frozen=True)
class Filling:
    """A topic word and the sample answers that illustrate it."""

    topic: str
    samples: tuple[str, ...]


CLS, SEP, ANS, TOP = Slot("CLS"), Slot("SEP"), Slot("ANS"), Slot("TOP")
SAMPLE_SLOTS = (Slot("S1"), Slot("S2"), Slot("S3"))

Piece = str | Slot


def soft_slots(length: int) -> list[Slot]:
    return [Slot(f"SOFT{number + 1}") for number in range(length)]


def cloze_pieces(cloze: Cloze) -> list[Piece]:
    return [cloze.before, ANS, cloze.after]


def prior_pieces(filling: Filling | None, soft_prompts: int) -> list[Piece]:
    """What follows the cloze. Without a filling, the topic and sample slots stay open."""
    pieces: list[Piece] = ["which is a", filling.topic if filling else TOP]
    if samples := (filling.samples if filling else SAMPLE_SLOTS):
        pieces += ["such as", *samples]
    if soft_prompts:
        pieces += ["and we can notice that", *soft_slots(soft_prompts)]
    return pieces
