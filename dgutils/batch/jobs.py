"""One notebook's jobs: its grid spread out, and each point checked."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice, product
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from dgutils.batch.assignments import Values, anchored, merged
from dgutils.batch.method_outlines import Outline, outlines, to_check
from dgutils.batch.notebook_files import declared, registered, searches
from dgutils.errors import UserError, did_you_mean
from dgutils.settings.run_plan import (
    PARAMETERS,
    RunPlan,
    chosen_targets,
    read_mapping,
    read_names,
    read_plan,
    with_controls,
)
from dgutils.settings.schema import NEWER, Settings
from dgutils.settings.search_plan import SearchPlan, read_search

__all__: list[str] = []

LISTS = ("seeds", "targets", "methods")  # a grid hands these over as one-item lists
MOST_PAGES = 2000


@dataclass(frozen=True)
class Job:
    """One execution of one notebook, which becomes one page."""

    page: str  # the file's name
    label: str  # its place in the grid, if it has one
    path: Path
    notebook: NotebookNode
    parameters: Values
    plan: RunPlan
    own_methods: tuple[str, ...] = ()  # those of the plan's that only its kernel knows
    summary: bool = False  # it waits for the other pages
    model: str = ""  # the folder of the report that it exports a model to, if it does
    varies_settings: bool = False  # its grid has more than methods, targets and seeds
    search: SearchPlan | None = None
    share: str = ""  # of that search's trials, if it only trains those, ahead of the page
    ending: str = ""  # of the names of the files that it saves, if a later page would have them
    shows_images: bool = True  # of the data, in its figures

    @property
    def own_paths(self) -> list[Path]:
        """The user's data and model, which a shared page must not locate."""
        given = (str(self.parameters.get(key, "")) for key in ("data", "images", "model"))
        return [Path(path) for path in (self.plan.data, *given) if Path(path).is_absolute()]

    def describe(self) -> str:
        label = ", ".join(filter(None, [self.label, self.share and f"trials {self.share}"]))
        return f"{self.path.stem} ({label})" if label else self.path.stem


def built_in_settings() -> list[str]:
    options = (key for outline in outlines().values() for key in outline.option_names)
    return list(dict.fromkeys([*Settings.model_fields, *options]))


def jobs_of(
    path: Path,
    notebook: NotebookNode,
    given: Values,
    grid: list[str],
    own_methods: list[str],
    taken: Collection[str],
) -> Iterator[Job]:
    """A job for each point of the grid. The first key changes slowest.

    `taken` holds the parameters of all the batch's notebooks.
    """
    takes = declared(notebook)
    shared = {key: takes[key] for key in PARAMETERS if takes.get(key, ...) is not ...}
    defaults = anchored({k: v for k, v in merged(shared).items() if k not in given}, path.parent)
    own = _own_methods(notebook, own_methods, given)
    settings, options = _settings_and_options(notebook, own, defaults | given, taken)
    theirs = {name: Outline(name, options) for name in _unreserved([*own, *own_methods])}
    ours, shadowed = to_check(defaults | given), {name.casefold() for name in theirs}
    methods = {**{name: ours[name] for name in ours if name not in shadowed}, **theirs}
    settings += [*options, *read_mapping(shared.get("settings"))]

    def is_setting(key: str) -> bool:
        is_own = key in takes and "settings" not in takes  # its `size` or `steps`, say
        return key in settings and key not in PARAMETERS and not is_own

    for key in grid:
        if key == "settings":
            raise UserError("Put each setting in the grid by its own name, such as lr.")
        if key not in takes and not (is_setting(key) and "settings" in takes):
            hint = did_you_mean(key, [*takes, *(settings if "settings" in takes else ())])
            raise UserError(f"The grid varies {key}, but {path.name} has no such parameter.{hint}")
        if given.get(key, []) == []:
            raise UserError(f"The grid has no values left for {key}.")
    axes = {key: given[key] if isinstance(given[key], list) else [given[key]] for key in grid}

    def plan_for(point: Values) -> RunPlan:
        values = merged(defaults, given, point)
        plan = read_plan(
            **{key: values[key] for key in PARAMETERS if key in values},
            settings={k: v for k, v in values.items() if is_setting(k)},
            known_methods=methods,
        )
        if "methods" in grid:
            plan = replace(plan, methods=with_controls(plan.methods, methods, plan.settings))
        if plan.targets or "targets" in grid or "data" in given or "sources" in plan.settings:
            return replace(plan, targets=chosen_targets(plan, _domains(plan.data)))
        return plan

    plain = [key for key in grid if key not in LISTS]
    points: list[tuple[Any, RunPlan]] = []
    for choice in islice(product(*(enumerate(axes[key]) for key in plain)), MOST_PAGES + 1):
        # The data of a point decides what `targets: all` stands for.
        plan = plan_for({key: value for key, (_, value) in zip(plain, choice, strict=True)})
        chosen = {key: [item] for key, item in zip(plain, choice, strict=True)}
        ranges = (chosen.get(key) or enumerate(getattr(plan, key)) for key in grid)
        points += [
            (point, plan) for point in islice(product(*ranges), MOST_PAGES + 1 - len(points))
        ]
    for point, plan in sorted(points, key=lambda pair: [place for place, _ in pair[0]]):
        here = {key: value for key, (_, value) in zip(grid, point, strict=True)}
        narrowed: Values = {key: (here[key],) for key in LISTS if key in here}
        plan = replace(plan, **narrowed)
        values = given | here
        values |= {key: list(getattr(plan, key)) or "all" for key in LISTS if key in values}
        values |= {"settings": plan.settings} if any(map(is_setting, values)) else {}
        label = ", ".join(_word(key, value) for key, value in reversed(here.items()))
        passed = {key: values[key] for key in takes if key in values}
        own_here = tuple(name for name in plan.methods if name in own)
        asked = {key: value for key, value in (takes | passed).items() if key in SearchPlan._fields}
        search = read_search(**asked) if searches(notebook) and ... not in asked.values() else None
        job = Job("", label, path, notebook, passed, plan, own_here)
        yield replace(job, varies_settings=bool(plain), search=search)


def _settings_and_options(
    notebook: NotebookNode, own: list[str], keys: Collection[str], taken: Collection[str]
) -> tuple[list[str], list[str]]:
    """The names that belong in its `settings`: ours, and the options of the user's methods."""
    # A notebook's own parameter keeps its name when a later release has a use for it too.
    first = Settings.model_fields.keys() - NEWER
    settings = [key for key in built_in_settings() if key in first or key not in taken]
    spelt_out, takes = registered(notebook), declared(notebook)
    options = [key for name in own for key in spelt_out.get(name) or () if key not in takes]
    if any(spelt_out.get(name) is None for name in own):  # only its kernel knows its options
        options += [key for key in keys if key not in (*PARAMETERS, *settings, *taken)]
    return settings, options


def _own_methods(notebook: NotebookNode, listed: list[str], given: Values) -> list[str]:
    """Those that the notebook registers, names for itself, or is asked for from `own_methods`."""
    default = declared(notebook).get("methods", ...)
    named = () if default in (..., "quick") else read_names("methods", default)
    asked = {
        name.casefold() for name in read_names("methods", given.get("methods", named or "erm"))
    }
    found = [
        *registered(notebook),
        *(name for name in named if name.casefold() not in outlines()),
        *(name for name in listed if name.casefold() in asked),
    ]
    return _unreserved(found)


def _unreserved(names: list[str]) -> list[str]:
    reserved = [name for name, outline in outlines().items() if outline.reserved]
    return [name for name in names if name.casefold() not in reserved]


def _word(key: str, value: object) -> str:
    if key in ("methods", "targets", "backbone", "data"):
        return Path(str(value)).name if key == "data" else str(value)
    return f"{'seed' if key == 'seeds' else key} {value}"


@cache
def _domains(source: str) -> list[str]:
    from dgutils.data import domain_names

    return list(domain_names(source))
