"""What a reader has changed on a method's page, and saying so."""

from typing import TYPE_CHECKING, Any

from dgutils.errors import UserError
from dgutils.notebook.text import listing
from dgutils.settings import Settings
from dgutils.settings.run_plan import read_mapping

if TYPE_CHECKING:  # a notebook that trains nothing does not wait for torch
    from dgutils.experiment import Study

__all__: list[str] = []


def with_constants(settings: Any, **constants: Any) -> dict[str, Any]:
    """`settings`, and those of a page's constants that are not at their usual values."""
    given = read_mapping(settings)
    for name, value in constants.items():
        # DDMN's temperature depends on the backbone, so no one number is the usual one.
        usual = "auto" if name == "pairwise_temperature" else Settings.model_fields[name].default
        if value != usual and given.setdefault(name, value) != value:
            raise UserError(f"{name} is {value!r}, but {given[name]!r} in settings. Set it once.")
    return given


def changes(study: "Study") -> str:
    """A sentence that names the changed settings and losses. It is empty if there are none."""
    changed = [f"{name} = {value}" for name, value in study.changes.items()]
    names = [name for name in study.edited() if name in study.methods] or study.edited()
    changed += [f"your own loss for {listing(names)}"] if names else []
    return f"These results are for a changed recipe: {listing(changed)}." if changed else ""
