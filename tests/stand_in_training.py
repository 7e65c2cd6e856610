"""A stand-in for `drupe train`, and a server that uses it.

`python stand_in_training.py serve ...` runs the server with the stub runtime. With any other arguments, it copies the
initial model with the threshold that `--minutes` selects. It never finishes for other values of `--minutes`.
"""

import json
import runpy
import shutil
import sys
import threading
from pathlib import Path

THRESHOLD_BY_MINUTES = {"5.0": 1.0}  # at which the stub runtime detects nothing

if __name__ == "__main__" and sys.argv[1] == "serve":
    from drupe.web.workspace import training_job

    training_job.TRAIN_COMMAND = (sys.executable, __file__)
    training_job.find_spec = bool
    runpy.run_module("stub_runtime", run_name="__main__")
elif __name__ == "__main__":
    dataset_directory, options = Path(sys.argv[1]), dict(zip(sys.argv[2::2], sys.argv[3::2], strict=True))
    if options["--minutes"] not in THRESHOLD_BY_MINUTES:
        threading.Event().wait()
    from drupe.detection.model_card import resolve_model

    directory = shutil.copytree(resolve_model(options["--from"]).directory, Path(options["--out"]))
    card = json.loads((directory / "card.json").read_bytes())
    card |= {"classes": [options["--from"]], "threshold": THRESHOLD_BY_MINUTES[options["--minutes"]]}
    (directory / "card.json").write_text(json.dumps(card))
    shutil.copytree(dataset_directory, directory / "dataset")
