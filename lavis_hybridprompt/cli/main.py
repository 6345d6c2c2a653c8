"""The `hybridprompt` command."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from lavis_hybridprompt.cli import answering, tools, training
from lavis_hybridprompt.cli.console import console

_COMMANDS = [
    (answering.prompt, answering.prompt_options),
    (answering.ask, answering.ask_options),
    (answering.predict, answering.predict_options),
    (answering.evaluate, answering.evaluate_options),
    (answering.explain, answering.explain_options),
    (training.train, training.train_options),
    (training.compare, training.compare_options),
    (training.ablate, training.ablate_options),
    (tools.regions, tools.regions_options),
    (tools.average, tools.average_options),
    (tools.vote, tools.vote_options),
    (tools.download, tools.download_options),
]


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser = ArgumentParser(
        prog="hybridprompt", description="Answer questions about images with HybridPrompt and TCF."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for run, add_options in _COMMANDS:
        command = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        add_options(command)
    # Only a command's own parser can take positional words that follow options.
    if words and words[0] in commands.choices:
        args = commands.choices[words[0]].parse_intermixed_args(words[1:])
    else:
        args = parser.parse_args(words)
    with console():
        args.run(args)
