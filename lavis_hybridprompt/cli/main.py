"""The `hybridprompt` command."""

import re
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from itertools import takewhile

from lavis_hybridprompt.cli import answering, serving, tools, training
from lavis_hybridprompt.cli.console import console
from lavis_hybridprompt.errors import did_you_mean

_COMMANDS = [
    (answering.prompt, answering.prompt_options),
    (answering.ask, answering.ask_options),
    (answering.predict, answering.predict_options),
    (answering.evaluate, answering.evaluate_options),
    (answering.explain, answering.explain_options),
    (serving.serve, serving.serve_options),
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
        command = commands.choices[words[0]]
        _refuse_unknown_options(command, words[1:])
        args = command.parse_intermixed_args(words[1:])
    elif words and not words[0].startswith("-"):
        parser.error(f"unknown command '{words[0]}'; {did_you_mean(words[0], commands.choices)}")
    else:
        args = parser.parse_args(words)
    with console():
        args.run(args)


def _refuse_unknown_options(command: ArgumentParser, words: Sequence[str]) -> None:
    """argparse would guess at an abbreviation, or blame a missing argument for a misspelt one."""
    known = [name for action in command._actions for name in action.option_strings if name.startswith("--")]
    for word in takewhile(lambda word: word != "--", words):
        name = word.partition("=")[0]
        if re.fullmatch(r"--[\w-]+", name) and name not in known:
            command.error(f"unknown option '{name}'; {did_you_mean(name, known)}")
