"""The one error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user can put right. Commands print its message without a traceback."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of an error message: the closest known name, or all of them."""
    choices = sorted(known)
    folded = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(name.casefold(), folded, n=1)
    return f"did you mean '{folded[close[0]]}'?" if close else f"choose from: {', '.join(choices)}"
