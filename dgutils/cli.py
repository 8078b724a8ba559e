"""The `dgutils` command. Each subcommand imports what it needs, so that --help comes at once."""

import argparse
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from dgutils import __version__
from dgutils.errors import UserError

__all__: list[str] = []


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status 0: done. 1: a notebook failed. 2: refused. 130: interrupted."""
    options = _parser().parse_args(arguments)
    # jsonschema loads this optional parser whenever it can. It takes seconds, and is not used.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    # A scheduler's or a shell's `kill` stops the kernel and keeps the report, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return options.command(options)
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
        help="tour (the default: every notebook), compare (methods x targets x seeds), "
        "or a YAML file",
    )
    run.add_argument(
        "--data", metavar="SOURCE", help="digits (the default), a data set's name, or a path"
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

    init = commands.add_parser("init", help="copy the notebooks and batches into a folder")
    init.set_defaults(command=_init)
    init.add_argument("folder", metavar="DIR")
    return parser


def _run(options: argparse.Namespace) -> int:
    from dgutils.batch import read_batch
    from dgutils.parameters import read_assignments

    batch = read_batch(options.batch, read_assignments(options.set, options.data))
    from dgutils.runner import run_batch

    out = Path(options.out).expanduser() if options.out else Path("out", batch.name)
    return 0 if run_batch(batch, out.resolve()) else 1


def _init(options: argparse.Namespace) -> int:
    from dgutils.batch import SHIPPED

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
