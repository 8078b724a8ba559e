"""Write what a release stores, for later ones to open: record.py NAME, with that release installed.

The images are generated. The archive and the surface are committed, and never rewritten.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))

import surface  # noqa: E402
import torch  # noqa: E402
from samples import draw  # noqa: E402

from dgutils import Study, cli, load_model  # noqa: E402

SETTINGS = {"steps": 30, "vae_steps": 200, "search_steps": 100, "classifier_steps": 100}
SETTINGS |= {"val_fraction": 0.25, "precision": "float32", "device": "cpu", "lr": 3e-3}
BATCH = f"""\
format: 1
title: A stored batch
parameters:
  data: images
  backbone: small-cnn
  profile: smoke
  settings: {json.dumps(SETTINGS)}
notebooks:
  - notebook: one_run
    parameters: {{targets: c}}
    grid: {{methods: [erm]}}
"""


def store():
    """Into the working directory."""
    os.environ["DGUTILS_HOME"] = str(Path("home").resolve())
    draw(Path("images"), each=8)
    Path("batch.yaml").write_text(BATCH, encoding="utf-8")
    assert cli.main(["run", "batch.yaml", "--out=report"]) == 0
    plain = Study("images", "small-cnn", "smoke", settings=SETTINGS)
    torch.save(plain.run("erm", "c").network().backbone.body.state_dict(), "body.pt")
    # The other methods share ERM's backbone, which keeps the archive small.
    changes = {"frozen": True, "weights": "body.pt", "views": 1}
    frozen = Study("images", "small-cnn", "smoke", settings=SETTINGS | changes)
    for study, method in ((plain, "erm"), (frozen, "ddmn"), (frozen, "gnndm"), (frozen, "dascl")):
        model = load_model(study.export(method, f"models/{method}", "c"))
        model.predict("images/c").to_csv(f"models/{method}.csv", index=False)
    for record in Path("home").glob("runs/*/run.json"):
        text = record.read_text(encoding="utf-8").replace(f"{Path.cwd()}/", "")
        record.write_text(text, encoding="utf-8")
    tables = "results.csv", "details.csv"
    for name in tables:
        shutil.copy(f"report/{name}", name)
    os.environ["DGUTILS_HOME"] = str(Path("folds").resolve())  # whose runs are not kept
    study = Study("images", "small-cnn", "smoke", "erm", settings=SETTINGS | changes)
    model = load_model(study.export("erm", "models/calibrated", rehearsal=study.rehearse()))
    model.predict("images/c").to_csv("models/calibrated.csv", index=False)
    return "images", "batch.yaml", *tables, "home/runs", "home/derivations", "models"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        kept = store()
        with tarfile.open(HERE / f"{sys.argv[1]}.tar.xz", "w:xz") as archive:
            for path in kept:
                archive.add(path)
    public = {"names": surface.names(), "keywords": surface.keywords()}
    lines = (
        f'"{kind}": {{\n' + ",\n".join(f' "{k}": {json.dumps(v)}' for k, v in part.items()) + "\n}"
        for kind, part in public.items()
    )
    (HERE / f"{sys.argv[1]}.json").write_text("{" + ",\n".join(lines) + "}\n", encoding="utf-8")
