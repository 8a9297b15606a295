"""Draw the manual's pictures again: ``python -m tests.pictures [NAME ...]``, or ``make pictures``.

Each is saved by an example or by the command, and is only given a smaller palette here.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs" / "pictures"
N_COLOURS = 96
# Python's arguments, and the pictures that they save. DATA is the folder that ZFREE_DATA names.
COMMANDS = {
    "examples/annealing.py": ["annealing"],
    "examples/contacts.py DATA/alignments/1atzA.fas "
    "--distances DATA/alignments/1atzA.cb_dist.txt": ["contacts"],
    "examples/demo.py --mnist DATA/binary/randomly_binarized_mnist.mat": ["draws", "filters"],
    "examples/lattice.py": ["lattice"],
    "examples/missing_answers.py": ["missing"],
    "examples/nce_objective.py": ["nce_objective"],
    "examples/neural_energy.py": ["energies"],
    "examples/next_word.py DATA/text/wikitext2.test.txt": ["next_word"],
    "examples/questionnaire.py DATA/tables/bfi.csv --drop education age": ["network"],
    "examples/spiral_field.py": ["spiral"],
    "examples/three_ways.py": ["three_ways"],
    "examples/traits.py DATA/tables/bfi.csv --drop gender education age": ["traits"],
    "examples/two_clusters.py": ["clusters"],
    "-m zfree_fast potts --contact-map dhfr.png -f DYR_ECOLI -g -le 16 -m 100 "
    "DATA/alignments/DHFR.a2m": ["dhfr"],
}
NAMES = [name for names in COMMANDS.values() for name in names]


def draw(command):
    """Run one of the commands, and put its pictures in the manual."""
    homes = {
        "examples": ROOT / "examples",
        "DATA": Path(os.environ.get("ZFREE_DATA", "")).resolve(),
    }
    words = (word.partition("/") for word in command.split())
    arguments = [homes[first] / rest if rest else first for first, _, rest in words]
    with TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, *arguments], cwd=scratch, check=True)
        for name in COMMANDS[command]:
            with Image.open(Path(scratch, f"{name}.png")) as image:
                small = image.convert("RGB").quantize(N_COLOURS, Image.Quantize.MAXCOVERAGE, 5)
            small.save(FOLDER / f"{name}.png", optimize=True)


def main(wanted):
    if unknown := wanted - {*NAMES}:
        sys.exit(f"There is no picture {min(unknown)}. Choose from {', '.join(sorted(NAMES))}.")
    for command, names in COMMANDS.items():
        if wanted.isdisjoint(names):
            continue
        if "DATA/" in command and not os.environ.get("ZFREE_DATA"):
            print(f"Skipped {' and '.join(names)}, since ZFREE_DATA is not set.")
        else:
            draw(command)


if __name__ == "__main__":
    main({*sys.argv[1:]} or {*NAMES})
