"""Learn which word follows each two in a text, and save next_word.png."""

import argparse
from itertools import pairwise
from pathlib import Path

from matplotlib import pyplot
from matplotlib.ticker import PercentFormatter

from zfree_fast import LogBilinear

SHOWN = 6

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path, help="a file of words between spaces")
parser.add_argument(
    "--after",
    nargs="+",
    default=["the United", "he was", "in the", "on 12"],
    help="pairs of words to continue, each in quotes",
)
options = parser.parse_args()

words = options.text.read_text(encoding="utf-8").split()
X, y = list(pairwise(words[:-1])), words[2:]
model = LogBilinear(random_state=0, verbose=1).fit(X, y)
contexts = [pair.split() for pair in options.after]
best = model.top_k(contexts, SHOWN, exclude=[["<unk>"]] * len(contexts))  # WikiText's rare words

figure = pyplot.figure(figsize=(2.75 * len(contexts), 2.8), layout="constrained")
axes = figure.subplots(1, len(contexts), squeeze=False)[0]
for ax, pair, items, probabilities in zip(axes, options.after, *best, strict=True):
    ax.barh(items[::-1], probabilities[::-1])
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set(title=f"{pair} …", xlabel="probability")
figure.savefig("next_word.png", dpi=110)
print(f"{len(words):,} words, of which {len(model.classes_):,} differ. Saved next_word.png")
