"""Errors that the user can put right, shown as a message without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

__all__ = ["UserError"]


class UserError(ValueError):
    """Bad input, or a run that cannot go on. The message names the cause."""

    def _render_traceback_(self) -> list[str]:
        # IPython prints this in place of the stack.
        return [f"UserError: {self}"]


def unknown(kind: str, name: object, known: Iterable[str]) -> UserError:
    """The refusal of a name: the nearest known one, then all of them."""
    choices = {choice.casefold(): choice for choice in known}
    nearest = get_close_matches(str(name).casefold(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean '{choices[nearest[0]]}'?" if nearest else ""
    return UserError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices.values())}.")
