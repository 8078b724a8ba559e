"""The `dgutils` command. Each subcommand imports what it needs, so that --help comes at once."""

import argparse
import io
import json
import shutil
import signal
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dgutils._version import __version__
from dgutils.errors import UserError

if TYPE_CHECKING:
    from dgutils.batch.files import PageBatch

__all__: list[str] = []

HOSPITALS = ("nih", "chexpert", "padchest")


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status 0: done. 1: a notebook or an image failed. 2: refused. 130: interrupted."""
    # Redirected on Windows, output would be in a code page that lacks most names, and our arrows.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    parser = _parser()
    options, extra = parser.parse_known_args(arguments)
    if extra:
        hint = ". Data is given as --data SOURCE, and anything else as --set KEY=VALUE."
        parser.error(f"unrecognized arguments: {' '.join(extra)}{hint * (options.command is _run)}")
    # jsonschema loads this optional parser whenever it can. It takes seconds, and is not used.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    # A scheduler's or a shell's `kill` stops the kernel and keeps the report, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return options.command(options)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        sys.stdout = None
        return 0
    except (UserError, OSError) as error:
        print(f"dgutils: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("dgutils: interrupted. Finished runs are stored.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dgutils", description="Domain generalisation, in notebooks.")
    parser.add_argument("--version", action="version", version=f"dgutils {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser(
        "run",
        help="run a batch of notebooks and write an HTML report",
        epilog="example: dgutils run compare --data photos --set 'seeds=[0, 1]' --set lr=1e-3",
    )
    run.set_defaults(command=_run)
    run.add_argument(
        "batch",
        nargs="?",
        default="tour",
        metavar="BATCH",
        help="tour (the default: every notebook), compare (methods x targets x seeds), search "
        "(the same, tuned on the sources), deploy, speed, pacs, pacs-report, office-31, vlcs, "
        "chest-xray, shortcut, a YAML file, or one notebook",
    )
    run.add_argument(
        "--data",
        metavar="SOURCE",
        help="digits (the default), shortcut, pacs, office-home, camelyon17, or a path",
    )
    run.add_argument("--out", metavar="DIR", help="where the report goes (default: out/BATCH)")
    run.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="backbone, profile, methods, targets, seeds, a setting such as steps, or a "
        "notebook's own parameter; VALUE is YAML; may be repeated",
    )
    run.add_argument(
        "--dry-run", action="store_true", help="list the runs that are left, and their rough time"
    )
    run.add_argument(
        "--jobs", type=int, default=1, metavar="N", help="run N pages at once, over GPUs or cores"
    )
    run.add_argument("--executor", choices=("local", "slurm"), default="local")

    check = commands.add_parser("check", help="audit a data set")
    check.set_defaults(command=_check)
    check.add_argument("source", metavar="SOURCE", help="a name, a folder or a manifest")
    check.add_argument("--json", action="store_true", help="print everything, as JSON")

    def on_a_model(name: str, purpose: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose)
        command.set_defaults(command=partial(_on_a_model, name))
        command.add_argument("model", metavar="MODEL", help="the folder that deploy wrote")
        return command

    predict = on_a_model("predict", "classify images with an exported model, as CSV")
    predict.add_argument("paths", nargs="+", metavar="PATH", help="files, folders or manifests")
    predict.add_argument(
        "--abstain",
        type=float,
        metavar="ACCURACY",
        help="such as 0.99: add the columns confidence and accepted, and accept only images that "
        "are confident and familiar enough for that accuracy",
    )
    predict.add_argument("--device", default="auto", help="cpu, mps, cuda or cuda:N")

    assess = on_a_model("assess", "score a model at a new site, with or without labels")
    assess.add_argument("path", metavar="PATH", help="a folder, class folders or a manifest")
    assess.add_argument("--json", action="store_true", help="print the figures as JSON")
    assess.add_argument("--out", metavar="DIR", help="also write a report, with pictures")

    adapt = on_a_model("adapt", "make a new model from a few labelled images of a new site")
    certify = on_a_model("certify", "guarantee --abstain at a site, from a random labelled sample")
    for command in (adapt, certify):
        command.add_argument("path", metavar="PATH", help="class folders, or a manifest")
        command.add_argument(
            "--out", metavar="MODEL2", required=True, help="the new model's folder"
        )
    for command in (run, assess):
        command.add_argument(
            "--no-images", action="store_true", help="leave the data's images out of the report"
        )

    export = on_a_model("export", "write a model as ONNX")
    export.add_argument("file", metavar="FILE.onnx")
    export.add_argument("--int8", action="store_true", help="smaller, faster and less exact")
    export.add_argument(
        "--abstain", type=float, metavar="ACCURACY", help="add the output accepted, as in predict"
    )

    chest = commands.add_parser("chest-manifest", help="sample the chest X-ray benchmark")
    chest.set_defaults(command=_chest_manifest)
    chest.add_argument("manifest", metavar="OUT.csv")
    for hospital in HOSPITALS:
        chest.add_argument(f"--{hospital}", metavar="LABELS.csv", help="with its images below it")
    chest.add_argument("--images", type=int, default=4000, help="for each domain (default: 4000)")
    chest.add_argument("--seed", type=int, default=0)
    chest.add_argument(
        "--uncertain",
        choices=("skip", "positive", "negative"),
        default="skip",
        help="what to do with CheXpert's uncertain labels (default: skip)",
    )
    chest.add_argument("--by-view", action="store_true", help="make PA and AP separate domains")

    store = commands.add_parser("store", help="show what is stored, and how large it is")
    store.set_defaults(command=_store)
    store.add_argument("--prune", action="store_true", help="delete what can be rebuilt")

    init = commands.add_parser("init", help="copy the notebooks and batches into a folder")
    init.set_defaults(command=_init)
    init.add_argument("folder", metavar="DIR")
    return parser


def _run(options: argparse.Namespace) -> int:
    from dgutils.batch.assignments import read_assignments
    from dgutils.batch.files import read_batch

    batch = read_batch(
        options.batch, read_assignments(options.set, options.data), not options.no_images
    )
    if options.jobs < 1:
        raise UserError(f"--jobs is 1 or more, not {options.jobs}.")
    if options.dry_run:
        return _dry_run(batch)
    from dgutils.batch.runner import run_batch

    out = Path(options.out).expanduser() if options.out else Path("out", batch.name)
    return 0 if run_batch(batch, out.resolve(), options.jobs, options.executor) else 1


def _dry_run(batch: "PageBatch") -> int:
    from dgutils.batch.forecast import work_left
    from dgutils.data.progress import duration

    left = work_left(batch.jobs)
    for name, seconds in left:
        print(f"{duration(seconds):>12}  {name}")
    total = duration(sum(seconds for _, seconds in left))
    print(
        f"Left to compute: {len(left)}, about {total} in turn on this machine."
        if left
        else "Every run is stored."
    )
    if own := dict.fromkeys(name for job in batch.jobs for name in job.own_methods):
        print(f"Only its notebook can tell whether a run of {', '.join(own)} is stored already.")
    print(f"Pages to render: {len(batch.jobs)}. A notebook may ask for further runs of its own.")
    return 0


def _check(options: argparse.Namespace) -> int:
    from dgutils.data import load_domains
    from dgutils.data.audit import audit

    found = audit(data := load_domains(options.source, 32, skip_unreadable=True))
    from dgutils.batch.files import read_batch
    from dgutils.batch.forecast import work_left
    from dgutils.data.progress import duration

    jobs = read_batch("deploy", {"data": options.source}).jobs
    seconds = sum(seconds for _, seconds in work_left(jobs, cold_on=data))
    if options.json:
        whole = vars(found) | {"concerns": found.concerns(), "deploy_seconds": round(seconds)}
        print(json.dumps({"format": 1} | whole, indent=1))
    else:
        print(f"{found.name}: {found.images:,} images\n\n{found.table().to_string()}\n")
        print(*found.accounts(), sep="\n  ", end="\n\n")
        print(*(f"- {line}" for line in found.concerns() or ["Nothing of concern."]), sep="\n")
        print(f"\ndgutils run deploy will take roughly {duration(seconds)} here.")
        print(
            "For photographs, --set size=168 takes about half as long and loses a little accuracy,",
            "and --set backbone=siglip-base takes about three times as long and gains some.",
            "docs/own-data.md#backbones has the figures.",
            sep="\n",
        )
    return 0


def _on_a_model(name: str, options: argparse.Namespace) -> int:
    from dgutils.batch import model_commands

    with warnings.catch_warnings(action="default", category=UserWarning):
        warnings.showwarning = lambda message, *_: print(f"dgutils: {message}", file=sys.stderr)  # type: ignore[assignment]
        return getattr(model_commands, name)(options)


def _chest_manifest(options: argparse.Namespace) -> int:
    from dgutils.data.chest import write_manifest

    files = {name: file for name in HOSPITALS if (file := getattr(options, name))}
    choices = options.images, options.seed, options.uncertain, options.by_view
    for domain, (images, positives) in write_manifest(options.manifest, files, *choices).items():
        print(f"{domain}: {images:,} images, {positives:,} with cardiomegaly")
    return 0


def _store(options: argparse.Namespace) -> int:
    from dgutils.data import storage
    from dgutils.data.home import home

    if options.prune:
        print(f"Freed {storage.prune() / 1e6:,.1f} MB.\n")
    print(f"{home()}\n")
    parts = storage.parts()
    for name, places, size, is_prunable in parts:
        print(f"{name:<18}{len(places):>7,}{size / 1e6:>12,.1f} MB{'  *' * is_prunable}")
    print(f"{'In all':<25}{sum(part.size for part in parts) / 1e6:>12,.1f} MB")
    print("\n* --prune deletes these. They are rebuilt when they are next needed.")
    return 0


def _init(options: argparse.Namespace) -> int:
    from dgutils.batch.notebook_files import SHIPPED

    folder = Path(options.folder).expanduser()
    files = [*SHIPPED.glob("*.py"), *SHIPPED.glob("*.ipynb"), *SHIPPED.glob("batches/*.yaml")]
    new = [file for file in files if not (folder / file.relative_to(SHIPPED)).exists()]
    (folder / "batches").mkdir(parents=True, exist_ok=True)
    for file in new:
        shutil.copyfile(file, folder / file.relative_to(SHIPPED))
    kept = f" and left {len(files) - len(new)} that were already there" if new != files else ""
    print(f"Copied {len(new)} files to {folder}{kept}.")
    print(f"To run your copies, pass {folder / 'batches' / 'tour.yaml'} to dgutils run.")
    return 0
