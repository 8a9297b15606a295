"""Draw sequences from a model, and write them as FASTA."""

from argparse import ArgumentParser, Namespace

from numpy.random import default_rng

from ..messages import warn
from .common import MODEL_HELP, at_least, check_outputs, output, read_model


def describe(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("-n", "--number", type=at_least(1, int), default=100, help="how many (default: 100)")
    add("-o", "--output", metavar="FILE", help="the default is the standard output")
    add("--temperature", type=float, default=1.0, help="below 1, likelier and less varied")
    add("--seed", type=at_least(0, int), help="the default is a new one each time")


def run(arguments: Namespace) -> None:
    """Draw and write."""
    check_outputs([arguments.output], [arguments.model])
    model = read_model(arguments.model)
    if not hasattr(model, "method_"):
        warn(
            "plmc's file does not say how its model was fitted. Unless that was by --method sml, "
            "the draws miss the alignment's correlations."
        )
    seed = default_rng(arguments.seed)  # A saved model's own stream would repeat at each run.
    draws = model.sample(arguments.number, seed, temperature=arguments.temperature)
    with output(arguments.output) as file:
        file.writelines(f">sample_{k}\n{each}\n".encode() for k, each in enumerate(draws, 1))
