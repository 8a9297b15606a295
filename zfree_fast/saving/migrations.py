"""From the parts that an earlier format version holds to those of the present one."""

import numpy as np

from .fields import FIELDS
from .values import Record, Saved


def migrated(saved: Saved, version: int) -> Saved:
    """Return a model as the present version would hold it."""
    return _from_version_1(saved) if version == 1 else saved


def _from_version_1(saved: Saved) -> Saved:
    """No fit chose its own method, knew its data's clusters, or made sure of their rates."""
    fields, fitted = FIELDS[saved.estimator], Record(saved.fitted)
    if "gaussian_noise" in fitted:  # the family was fitted on all of space
        fitted |= {"support": None, "edges": None}
    marginals = fitted.get("training_rates", fitted.get("seen", {}).get("visible_means"))
    added = {
        "experts_": np.full(len(fitted.get("components_", ())), saved.arguments.get("expert")),
        "l1_": 0.0,
        "method_": saved.arguments.get("method") if "solver_" in fitted else None,
        "thresholds_": np.copy(fitted["fields_"]) if "fields_" in fitted else None,
    }
    if saved.estimator == "Potts":
        fitted["focus_"] = None
    if saved.estimator == "Potts" and "solver_" in fitted:
        l2 = saved.arguments.get("l2")
        added["l2_"] = 0.4 * (fitted["n_features_in_"] - 1) if l2 is None else l2
    if saved.estimator == "LogBilinear":  # every column shared its ids
        sizes = {"groups_": fitted["n_features_in_"], "context_groups_": len(fitted["contexts_"])}
        added |= {name: np.zeros(size, np.int64) for name, size in sizes.items()}
    if marginals is not None:
        added |= {
            "training_clusters": np.array([marginals]),
            "doubtful": "solver_" in fitted or None,
        }
    fitted |= {name: value for name, value in added.items() if name in fields and value is not None}
    return Saved(saved.estimator, saved.arguments, fitted)
