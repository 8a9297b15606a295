"""Add a file of the present format for each estimator that has none, with what it gives."""

import json

from zfree_fast.saving.archive import VERSION

from . import FOLDER, plain
from .models import MODELS, outputs

for name, make in MODELS.items():
    if not (path := FOLDER / f"v{VERSION}" / f"{name}.npz").exists():
        model, X = make()
        expected = {"outputs": outputs(model, X), "model": plain(model)}
        path.parent.mkdir(exist_ok=True)
        model.save(path)
        path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
