"""Reads a batch file into jobs, refusing whatever is wrong before any of them starts."""

import re
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dgutils.batch.assignments import Values, anchored, check_keys, merged, read_yaml
from dgutils.batch.cluster import Slurm
from dgutils.batch.jobs import MOST_PAGES, Job, built_in_settings, jobs_of
from dgutils.batch.notebook_files import (
    SHIPPED,
    declared,
    exports_model,
    find_notebooks,
    read_notebook,
    registered,
)
from dgutils.errors import UserError, unknown
from dgutils.settings.run_plan import PARAMETERS

__all__: list[str] = []

ENDS = ("ipynb", "py")


class _Entry(BaseModel):
    notebook: str
    parameters: Values | None = None
    grid: Values | None = None
    needs_data: bool = False
    summary: bool = False


class _BatchFile(BaseModel):
    format: float = 1
    title: str = ""
    about: str = ""
    parameters: Values | None = None
    own_methods: list[str] = []
    slurm: Values | None = None
    notebooks: list[Any]


_Part = TypeVar("_Part", _Entry, _BatchFile, Slurm)


@dataclass(frozen=True)
class PageBatch:
    name: str
    title: str
    jobs: list[Job]
    unused: list[str]  # keys on the command line that none of the notebooks takes
    slurm: Slurm = field(default_factory=Slurm)
    about: str = ""  # Markdown, with which the index opens
    folder: Path = SHIPPED  # in which its links and pictures are looked for
    elsewhere: dict[str, str] = field(default_factory=dict)  # another report's pages, by notebook


def read_batch(name: str, overrides: Values, shows_images: bool = True) -> PageBatch:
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
        for source in find_notebooks(entry.notebook, path.parent)
    ]
    if not sources:
        raise UserError(f"{path} lists no notebooks.")
    taken = {key for _, _, notebook in sources for key in declared(notebook)}
    settings = built_in_settings()
    spelt_out = (keys or () for _, _, notebook in sources for keys in registered(notebook).values())
    settings += [key for keys in spelt_out for key in keys]
    overrides = anchored(overrides, Path.cwd())

    jobs: list[Job] = []
    pages = {"index.html"}
    for entry, source, notebook in sources:
        written = merged(file.parameters or {}, entry.parameters or {}, entry.grid or {})
        written = {key: value for key, value in written.items() if key not in overrides}
        given = merged(anchored(written, path.parent), overrides)
        if entry.needs_data and "data" not in given:
            continue
        own = list(
            jobs_of(source, notebook, given, list(entry.grid or {}), file.own_methods, taken)
        )
        options = (key for job in own for key in job.plan.settings)
        settings += [key for key in options if key not in settings]
        known = [*PARAMETERS, *sorted(declared(notebook)), *settings]
        check_keys(merged(entry.parameters or {}), known)
        for job in own:
            stem = re.sub(r"[^\w+.-]+", "-", f"{source.stem} {job.label}").strip("-.")[:60]
            names = (f"{stem}-{n}.html" if n > 1 else f"{stem}.html" for n in count(1))
            page = next(name for name in names if name.casefold() not in pages)
            jobs.append(replace(job, page=page, summary=entry.summary, shows_images=shows_images))
            pages.add(page.casefold())
            if len(jobs) > MOST_PAGES:
                raise UserError(f"A batch has at most {MOST_PAGES} pages. Split {path.name}.")
    check_keys(merged(file.parameters or {}, overrides), [*PARAMETERS, *sorted(taken), *settings])
    if not jobs:
        raise UserError(f"The batch {path.stem} needs your copy of its images: add --data.")
    if "settings" in taken:
        taken |= set(settings) - set(PARAMETERS)
    unused = [key for key in overrides if key not in taken]
    jobs.sort(key=lambda job: job.summary)
    # Of the pages that export a model, the last has `model` and each other a folder of its own.
    exporting = [index for index, job in enumerate(jobs) if exports_model(job.notebook)]
    for index in exporting:
        own_name = f"-{Path(jobs[index].page).stem}" * (index != exporting[-1])
        jobs[index] = replace(jobs[index], model=f"model{own_name}")
    last = {job.path: job.page for job in jobs}
    for index, job in enumerate(jobs):
        jobs[index] = replace(job, ending=f"-page-{index + 1}" * (job.page != last[job.path]))
    slurm = _checked(Slurm, file.slurm or {}, path)
    return PageBatch(
        path.stem, file.title or path.stem, jobs, unused, slurm, file.about, path.parent
    )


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


def _checked(model: type[_Part], values: object, path: Path) -> _Part:
    if not isinstance(values, dict):
        raise UserError(f"{path}: expected keys such as {', '.join(model.model_fields)}.")
    if str(values.get("format", 1)).strip() not in ("1", "1.0"):
        raise UserError(f"{path} is in format {values['format']!r}; this dgutils reads format 1.")
    check_keys(values, model.model_fields, f"key in {path.name}:")
    try:
        return model(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{path}: {problem['loc'][0]}: {problem['msg'].lower()}.") from None
