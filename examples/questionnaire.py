"""From a questionnaire's CSV file to a picture of its network and a table of its edges."""

import argparse

import numpy as np
import pandas as pd

from zfree_fast import Ising, IsingLasso, plot

ITEMS = "sad", "guilty", "hopeless", "tired", "sleepless", "restless", "worried", "cheerful"


def made_up_answers():
    """Return 800 people's answers, drawn from a small network with one negative link."""
    upper = 1.5 * np.eye(len(ITEMS), k=1)
    upper[-2, -1], upper[0, -1], upper[0, 2] = 0, -2, 1
    couplings = upper + upper.T
    truth = Ising.from_parameters(couplings, -couplings.sum(axis=1) / 2, levels=("no", "yes"))
    return pd.DataFrame(truth.sample(800, random_state=0), columns=ITEMS)


def main():
    """Print the strongest edges with their intervals, and save the picture."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", help="a header, then a row a person (default: made up)")
    parser.add_argument("--drop", nargs="+", default=[], help="columns that are not items")
    parser.add_argument("--levels", nargs=2, metavar=("OFF", "ON"), help="the two answers")
    parser.add_argument("--resamples", type=int, default=1000)
    parser.add_argument("--picture", default="network.png")
    options = parser.parse_args()

    if options.csv:
        answers = pd.read_csv(
            options.csv, sep=None, engine="python", encoding="utf-8-sig", skipinitialspace=True
        )
    else:
        answers = made_up_answers()
    complete = answers.drop(columns=options.drop).dropna()
    print(f"{len(complete)} of {len(answers)} rows are complete.")

    model = IsingLasso(levels=options.levels, random_state=0, verbose=1).fit(complete)
    plot.network(model).figure.savefig(options.picture, dpi=150)
    print(f"Saved {options.picture}: {len(model.edge_list())} edges, with {model.levels_[1]!r} on.")

    edges = model.bootstrap(complete, options.resamples).edges
    print(pd.DataFrame(edges).head(20).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
