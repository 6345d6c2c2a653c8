"""Commands that train. Words of the form key=value are recipe settings."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from lavis_hybridprompt.cli import arguments
from lavis_hybridprompt.cli.console import show, show_json


def _add_training(parser: ArgumentParser) -> None:
    arguments.add_data(parser)
    parser.add_argument(
        "options", nargs="*", metavar="KEY=VALUE", help="recipe settings, such as run.max_epoch=5"
    )
    parser.add_argument("--shots", type=int, metavar="N", help="train on only N questions")
    parser.add_argument("--seed", type=int, metavar="S")
    parser.add_argument("--topics", type=Path, metavar="YAML", help="your own topics")
    arguments.add_answers(parser)
    arguments.add_metric(parser)
    arguments.add_json(parser)


def _shared(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("metric", "shots", "seed", "topics", "answers", "options")}


def train_options(parser: ArgumentParser) -> None:
    _add_training(parser)
    parser.add_argument("--val", type=Path, metavar="DATA", help="default: images held out of DATA")
    arguments.add_output(parser, "RUN", "the run folder; the same command resumes there")
    parser.add_argument(
        "--recipe", type=Path, metavar="YAML", help="take model and run settings from a recipe"
    )
    arguments.add_regions(parser)


def train(args: Namespace) -> None:
    """Train on a file of questions."""
    from lavis_hybridprompt.api import training
    from lavis_hybridprompt.reports.accuracy import training_summary

    data, val = arguments.data_of(args, args.data), args.val and arguments.data_of(args, args.val)
    metrics = training.train(
        data, args.output, val=val, recipe=args.recipe, regions=args.regions, **_shared(args)
    )
    if args.json:
        show_json(metrics)
    else:
        page = args.output / "report.html"
        show(training_summary(metrics) + (f"\nReport: {page}" if page.exists() else ""))
        show(str(args.output / "best"))


def _add_contest(parser: ArgumentParser) -> None:
    _add_training(parser)
    parser.add_argument(
        "--val", type=Path, required=True, metavar="DATA", help="reported on; with --test, selected on"
    )
    parser.add_argument("--test", type=Path, metavar="DATA", help="reported on")
    arguments.add_output(parser, "DIR", "for the runs, predictions, table and plot")


def _contest(args: Namespace, function: str, **own: object) -> None:
    from lavis_hybridprompt.api import comparison

    data, val, test = (path and arguments.data_of(args, path) for path in (args.data, args.val, args.test))
    given = {name: value for name, value in own.items() if value is not None}
    rows = getattr(comparison, function)(data, val, args.output, test=test, **given, **_shared(args))
    if args.json:
        show_json(rows)
    else:
        from lavis_hybridprompt.reports.comparison import comparison_table

        show("\n".join([comparison_table(rows), *{row["note"] for row in rows if "note" in row}]))


def compare_options(parser: ArgumentParser) -> None:
    _add_contest(parser)
    parser.add_argument(
        "--models",
        type=lambda text: text.split(","),
        metavar="NAME[=WEIGHTS],...",
        help="default: hybrid_prompt,blip_vqa,blip_vqa_untrained,smolvlm,smolvlm_untrained; "
        "also hybrid_prompt_quick, hybrid_prompt_template, tcf, tcf_adversarial, albef_vqa=FILE",
    )


def compare(args: Namespace) -> None:
    """Train and score our model beside BLIP and SmolVLM."""
    _contest(args, "compare", models=args.models)


def lengths(text: str) -> list[int]:
    return [int(part) for part in text.split(",") if part]


def ablate_options(parser: ArgumentParser) -> None:
    _add_contest(parser)
    parser.add_argument(
        "--lengths", type=lengths, metavar="N,...", help="soft-prompt lengths (default: 2,8,16)"
    )


def ablate(args: Namespace) -> None:
    """Rerun the paper's ablations and soft-prompt lengths on your data."""
    _contest(args, "ablate", lengths=args.lengths)
