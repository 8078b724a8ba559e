"""What a kernel printed, made fit for a page that is shared."""

import re
import sysconfig
from pathlib import Path

from dgutils.data.results import ROOT

__all__: list[str] = []

ANSI = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
PROGRESS_BAR = re.compile(
    r"\[[\d:]+(<[\d:?]+)?, .*(/s|s/\w+).*\]"  # tqdm's [01:02<03:04, 5it/s]
    r"|^Stage \d of \d, (features|comparing): "  # a rehearsal's
)
WARNING = re.compile(r"^\S.*?:\d+: (\w*Warning: .*)(?:\n  .*)?", re.MULTILINE)  # and its code
ABSOLUTE = re.compile(
    r"(?<![\w/:….])(/[^/\s]+)+(?=(/[^/\s]+){2})"
)  # all but a path's last two parts
NO_CONCERN = re.compile("IProgress not found|unauthenticated requests to the HF Hub")


def shown(text: str, stream: str) -> str:
    """What a terminal would be left showing, less progress bars and what warnings say of code."""
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in ANSI.sub("", text).split("\n")]
    text = "\n".join(line.rstrip() for line in lines if not PROGRESS_BAR.search(line))
    if stream == "stderr":
        lines = without_local_paths(WARNING.sub(r"\1", text)).split("\n")
        text = "\n".join(line for line in lines if not NO_CONCERN.search(line))
    return text.strip("\n")


def without_local_paths(text: str) -> str:
    """Without the folders in which the program and its user live, or the start of any path."""
    text = ANSI.sub("", text)
    places = [sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), ROOT, Path.home()]
    for place in sorted(set(map(str, places)) - {"/"}, key=len, reverse=True):
        text = re.sub(rf"(?<![\w/]){re.escape(place)}(?=[/\\])", "…", text)
    return ABSOLUTE.sub("…", text)
