"""Reads a batch file into jobs, refusing whatever is wrong before any of them starts."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import count, islice, product
from pathlib import Path
from typing import Any, Literal, TypeVar

import jupytext
from nbformat import NotebookNode
from pydantic import BaseModel, ValidationError

from dgutils.cluster import Slurm
from dgutils.errors import UserError, unknown
from dgutils.parameters import Values, anchored, check_keys, declared, is_setting, merged, read_yaml
from dgutils.plan import PARAMETERS, Plan, _names, chosen_targets, read_plan
from dgutils.results import ROOT
from dgutils.settings import METHOD_NAMES, Settings

__all__: list[str] = []

SHIPPED = ROOT / "notebooks"
LISTS = ("seeds", "targets", "methods")  # a grid hands these over as one-item lists
MOST_PAGES = 2000
ENDS = ("ipynb", "py")


class _Entry(BaseModel):
    notebook: str
    parameters: Values | None = None
    grid: Values | None = None
    needs_data: bool = False
    summary: bool = False


class _BatchFile(BaseModel):
    format: Literal[1] = 1
    title: str = ""
    parameters: Values | None = None
    own_methods: list[str] = []
    slurm: Values | None = None
    notebooks: list[Any]


_Part = TypeVar("_Part", _Entry, _BatchFile, Slurm)


@dataclass(frozen=True)
class Job:
    """One execution of one notebook, which becomes one page."""

    page: str  # the file's name
    label: str  # its place in the grid, if it has one
    path: Path
    notebook: NotebookNode
    parameters: Values
    plan: Plan
    summary: bool = False  # it waits for the other pages

    def describe(self) -> str:
        return f"{self.path.stem} ({self.label})" if self.label else self.path.stem


@dataclass(frozen=True)
class Batch:
    name: str
    title: str
    jobs: list[Job]
    unused: list[str]  # keys on the command line that none of the notebooks takes
    slurm: Slurm = field(default_factory=Slurm)


def read_batch(name: str, overrides: Values) -> Batch:
    """The jobs of a shipped batch, a YAML file or one notebook. `overrides` win over the file."""
    path = _find_batch(name)
    if path.suffix in (".ipynb", ".py"):
        file = _BatchFile(notebooks=[path.name])
    else:
        file = _checked(_BatchFile, read_yaml(path.read_bytes(), path), path)
    entries = [{"notebook": item} if isinstance(item, str) else item for item in file.notebooks]
    sources = [
        (entry, source, read_notebook(source))
        for entry in (_checked(_Entry, entry, path) for entry in entries)
        for source in _find_notebooks(entry.notebook, path.parent)
    ]
    if not sources:
        raise UserError(f"{path} lists no notebooks.")
    taken = {key for _, _, notebook in sources for key in declared(notebook)}
    known = dict.fromkeys([*PARAMETERS, *sorted(taken), *Settings.model_fields])
    for values in (overrides, file.parameters or {}):
        check_keys(values, known)
    overrides = anchored(overrides, Path.cwd())

    jobs: list[Job] = []
    pages = {"index.html"}
    for entry, source, notebook in sources:
        own = declared(notebook)
        for values in (entry.parameters or {}, entry.grid or {}):
            check_keys(values, dict.fromkeys([*PARAMETERS, *sorted(own), *Settings.model_fields]))
        written = merged(file.parameters or {}, entry.parameters or {}, entry.grid or {})
        written = {key: value for key, value in written.items() if key not in overrides}
        given = merged(anchored(written, path.parent), overrides)
        if entry.needs_data and "data" not in given:
            continue
        for job in _jobs(source, notebook, given, list(entry.grid or {}), file.own_methods):
            stem = re.sub(r"[^\w+.-]+", "-", f"{source.stem} {job.label}").strip("-.")[:60]
            names = (f"{stem}-{n}.html" if n > 1 else f"{stem}.html" for n in count(1))
            page = next(name for name in names if name.casefold() not in pages)
            jobs.append(replace(job, page=page, summary=entry.summary))
            pages.add(page.casefold())
            if len(jobs) > MOST_PAGES:
                raise UserError(f"A batch has at most {MOST_PAGES} pages. Split {path.name}.")
    if not jobs:
        raise UserError(f"The batch {path.stem} needs your copy of its images: add --data.")
    unused = [key for key in overrides if not {key, "settings" if is_setting(key) else key} & taken]
    jobs.sort(key=lambda job: job.summary)
    slurm = _checked(Slurm, file.slurm or {}, path)
    return Batch(path.stem, file.title or path.stem, jobs, unused, slurm)


def read_notebook(path: Path) -> NotebookNode:
    """A notebook's cells. If it is one of a pair, the other must say the same."""
    twin = path.with_suffix(".py" if path.suffix == ".ipynb" else ".ipynb")
    notebook = _read(path)
    if twin.exists() and _content(_read(twin)) != _content(notebook):
        ipynb, script = (shlex.quote(str(path.with_suffix(end))) for end in (".ipynb", ".py"))
        raise UserError(
            f"{path.name} and {twin.name} differ. Say which one you edited:\n"
            f"  the script:    jupytext --to ipynb --update {script}\n"
            f"  the notebook:  jupytext --to py:percent {ipynb}"
        )
    return notebook


def _read(path: Path) -> NotebookNode:
    try:
        notebook = jupytext.reads(path.read_text(encoding="utf-8-sig"), path.suffix)
        declared(notebook)
    except Exception as error:  # jupytext passes on whatever its parsers raise
        raise UserError(f"Cannot read the notebook {path}: {error}") from None
    return notebook


def _content(notebook: NotebookNode) -> list[tuple[str, list[str], list[str]]]:
    """What a pair must agree on. jupytext does not keep the blank lines around a cell."""
    return [
        (cell.cell_type, lines, cell.metadata.get("tags", []))
        for cell in notebook.cells
        if (lines := [line.rstrip() for line in cell.source.strip().splitlines()])
    ]


def _find_batch(name: str) -> Path:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("batches/*.yaml"))}
    path = shipped.get(name) or Path(name).expanduser()
    # As in a batch file, your own copy of a notebook comes before ours.
    for file in (
        path,
        *(Path(f"{place}.{end}") for place in (path, SHIPPED / name) for end in ENDS),
    ):
        if file.is_file():
            return file.resolve()
    nearby = map(str, sorted(path.parent.glob("*.y*ml")))
    notebooks = (file.stem for file in sorted(SHIPPED.glob("[0-9]*.py")))
    raise unknown("batch", name, [*shipped, *nearby, *notebooks])


def _find_notebooks(pattern: str, folder: Path) -> list[Path]:
    """One file for each notebook that matches: the .ipynb of a pair, or else the script."""
    wanted = folder / Path(pattern).expanduser()
    if wanted.suffix in (".ipynb", ".py"):
        wanted = wanted.with_suffix("")
    # A bare name that is not beside the batch file may be one of ours.
    places = [wanted.parent, SHIPPED] if Path(pattern).name == pattern else [wanted.parent]
    names: list[str] = []
    for place in places:
        files = {p.stem: p for end in ("py", "ipynb") for p in place.glob(f"[!.]*.{end}")}
        stems = [s for s in sorted(files) if s == wanted.name or fnmatchcase(s, wanted.name)]
        if stems:
            return [files[stem].resolve() for stem in stems]
        names += sorted(files)
    if not names:
        raise UserError(f"There is no notebook in {wanted.parent.resolve()} for '{pattern}'.")
    raise unknown("notebook", pattern, names)


def _checked(model: type[_Part], values: object, path: Path) -> _Part:
    if not isinstance(values, dict):
        raise UserError(f"{path}: expected keys such as {', '.join(model.model_fields)}.")
    if values.get("format", 1) != 1:
        raise UserError(f"{path} is in format {values['format']!r}; this dgutils reads format 1.")
    check_keys(values, model.model_fields, f"key in {path.name}:")
    try:
        return model(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{path}: {problem['loc'][0]}: {problem['msg'].lower()}.") from None


def _jobs(
    path: Path, notebook: NotebookNode, given: Values, grid: list[str], own_methods: list[str]
) -> Iterator[Job]:
    """A job for each point of the grid. The first key changes slowest."""
    takes = declared(notebook)
    own = () if "settings" in takes else takes  # its `size` or `steps` is then not a setting
    shared = {key: takes[key] for key in PARAMETERS if takes.get(key, ...) is not ...}
    defaults = anchored({k: v for k, v in merged(shared).items() if k not in given}, path.parent)
    # The methods that a notebook names for itself may be ones that it defines.
    methods = [*METHOD_NAMES, *own_methods, *_names("methods", shared.get("methods", "erm"))]
    for key in grid:
        if key == "settings":
            raise UserError("Put each setting in the grid by its own name, such as lr.")
        if key not in takes and not (is_setting(key) and "settings" in takes):
            raise UserError(f"The grid varies {key}, but {path.name} has no such parameter.")
        if given.get(key, []) == []:
            raise UserError(f"The grid has no values left for {key}.")
    axes = {key: given[key] if isinstance(given[key], list) else [given[key]] for key in grid}

    def plan_for(point: Values) -> Plan:
        values = merged(defaults, given, point)
        plan = read_plan(
            **{key: values[key] for key in PARAMETERS if key in values},
            settings={k: v for k, v in values.items() if is_setting(k) and k not in own},
            known_methods=methods,
        )
        if plan.targets or "targets" in grid or "data" in given:
            return replace(plan, targets=chosen_targets(plan, _domains(plan.data)))
        return plan

    plain = [key for key in grid if key not in LISTS]
    points: list[tuple[Any, Plan]] = []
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
        yield Job("", label, path, notebook, passed, plan)


def _word(key: str, value: object) -> str:
    if key in ("methods", "targets", "backbone", "data"):
        return Path(str(value)).name if key == "data" else str(value)
    return f"{'seed' if key == 'seeds' else key} {value}"


@cache
def _domains(source: str) -> list[str]:
    from dgutils.data import domain_names

    return list(domain_names(source))
