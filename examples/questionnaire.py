"""From a questionnaire's CSV file to its network, the edges' intervals, and a comparison of groups.

python examples/questionnaire.py bfi.csv --by gender --drop education age
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from zfree_fast import GaussianMRF, Ising, IsingLasso, MixedLasso, networks, plot

ITEMS = "sad", "guilty", "hopeless", "tired", "sleepless", "restless", "worried", "cheerful"


def made_up_answers():
    """Return 800 people's answers, some missing, from a small network with one negative link."""
    upper = 1.5 * np.eye(len(ITEMS), k=1)
    upper[-2, -1], upper[0, -1], upper[0, 2] = 0, -2, 1
    couplings = upper + upper.T
    truth = Ising.from_parameters(couplings, -couplings.sum(axis=1) / 2, levels=("no", "yes"))
    answers, rng = pd.DataFrame(truth.sample(800, 0), columns=ITEMS), np.random.default_rng(0)
    answers = answers.mask(rng.random(answers.shape) < 0.02)
    return answers.assign(gender=rng.choice(["f", "m"], len(answers)))


def network_for(items, levels, missing_values):
    """Return the estimator that suits some items: two answers, scales and numbers, or a mixture."""
    shared = {"missing_values": missing_values, "random_state": 0, "verbose": 1}
    answered = items.mask(items.astype(str).isin(missing_values))
    if levels or (answered.nunique() <= 2).all():
        return IsingLasso(levels=levels, **shared)
    numbers = answered.apply(pd.to_numeric, errors="coerce")
    if (numbers.count() == answered.count()).all() and (numbers.nunique() > 2).all():
        return GaussianMRF(l1="ebic", **shared)
    return MixedLasso(**shared)


def scales_of(items):
    """Return each item's scale, if they are named as A1, A2, B1 and so on."""
    scales = [name.rstrip("0123456789") for name in items.columns]
    return scales if 1 < len(set(scales)) <= len(scales) / 2 else None


def main():
    """Print the strongest edges and the comparison, and save the pictures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", help="a header, then a row a person (default: made up)")
    parser.add_argument("--drop", nargs="+", default=[], help="columns that are not items")
    parser.add_argument("--by", help="a column with two groups to compare (default: any 'gender')")
    parser.add_argument("--levels", nargs=2, metavar=("OFF", "ON"), help="the two answers")
    parser.add_argument("--missing", nargs="+", default=[], help="codes for no answer")
    parser.add_argument("--resamples", type=int, default=1000)
    parser.add_argument("--picture", default="network.png")
    options = parser.parse_args()

    if options.csv:
        answers = pd.read_csv(
            options.csv, sep=None, engine="python", encoding="utf-8-sig", skipinitialspace=True
        )
    else:
        answers = made_up_answers()
    answers = answers.drop(columns=options.drop)
    by = options.by or ("gender" if "gender" in answers else None)
    items = answers.drop(columns=[by] if by else [])
    model = network_for(items, options.levels, options.missing).fit(items)
    print(f"{len(items.dropna())} of {len(items)} rows are complete, and all are used.")
    print(f"{type(model).__name__} finds {len(model.edge_list())} edges.")

    resamples = model.bootstrap(items, options.resamples)
    print(pd.DataFrame(resamples.edges).head(20).round(2).to_string(index=False))
    ratios = {"width_ratios": (3, 2), "height_ratios": (4, 3)}
    figure, axes = plt.subplots(2, 2, figsize=(11, 9.5), layout="constrained", **ratios)
    plot.network(model, groups=scales_of(items), ax=axes[0, 0]).set_title("The network")
    plot.intervals(resamples, ax=axes[0, 1]).set_title("Strongest edges, 95% intervals")
    plot.centrality(networks.centrality(model), ax=axes[1, 0]).set_title("Centrality")
    axes[1, 0].legend(loc="lower right", fontsize="small", handletextpad=0)

    groups = dict(list(items.groupby(answers[by]))) if by else {}
    if len(groups) == 2:
        test = networks.compare(model, *groups.values(), options.resamples)
        print(
            f"By {by}: p = {test.p_structure:.3f} for any edge, {test.p_strength:.3f} for strength."
        )
        plot.comparison(test, ax=axes[1, 1]).set_title(f"Do the networks differ by {by}?")
    else:
        print(f"No comparison: {by} has {len(groups)} values." if by else "Use --by to compare.")
        axes[1, 1].remove()
    figure.savefig(options.picture, dpi=100)
    print(f"Saved {options.picture}.")


if __name__ == "__main__":
    main()
