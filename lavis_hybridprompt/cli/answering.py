"""Commands that answer.

Each imports what it needs when it runs, so that `--help` is instant, and checks its input before it loads
a model.
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from lavis_hybridprompt.cli import arguments
from lavis_hybridprompt.cli.console import in_one_line, show, show_json
from lavis_hybridprompt.errors import InputError


def prompt_options(parser: ArgumentParser) -> None:
    parser.add_argument("questions", nargs="+", metavar="QUESTION", help="or - to read one a line from stdin")
    arguments.add_json(parser)


def prompt(args: Namespace) -> None:
    """Rewrite questions as cloze statements."""
    from lavis_hybridprompt.api.checks import checked_questions
    from lavis_hybridprompt.prompts.cloze import to_cloze

    questions = args.questions
    if questions == ["-"]:
        try:
            questions = [
                line.strip()
                for line in sys.stdin.buffer.read().decode("utf-8-sig").split("\n")
                if line.strip()
            ]
        except UnicodeDecodeError:
            raise InputError("The standard input is not UTF-8 text.") from None
    clozes = list(zip(questions, map(to_cloze, checked_questions(questions)), strict=True))
    if args.json:
        show_json(
            [{"question": question, "cloze": cloze.text, "rule": cloze.rule} for question, cloze in clozes]
        )
    else:
        show("\n".join(in_one_line(cloze.text) for _, cloze in clozes))


def ask_options(parser: ArgumentParser) -> None:
    parser.add_argument("image", type=Path, metavar="IMAGE")
    parser.add_argument("questions", nargs="+", metavar="QUESTION")
    parser.add_argument("--top-k", type=int, default=1, metavar="K", help="how many answers to show")
    parser.add_argument(
        "--choices", metavar="A|B", help="the only answers to choose from, such as 'red|blue'"
    )
    arguments.add_min_score(parser)
    arguments.add_model(parser)
    arguments.add_json(parser)


def ask(args: Namespace) -> None:
    """Answer questions about one image."""
    from lavis_hybridprompt.api.checks import check_min_score, check_top_k, checked_choices, checked_questions
    from lavis_hybridprompt.api.replies import ask_reply
    from lavis_hybridprompt.data.images import load_image

    checked_questions(args.questions)
    check_top_k(args.top_k)
    check_min_score(args.min_score)
    choices = checked_choices(args.choices) or None
    image = args.image if args.regions else load_image(args.image)
    ranked = arguments.answerer_of(args).ask(
        image, args.questions, args.top_k, choices=choices, min_score=args.min_score
    )
    if args.json:
        show_json(ask_reply(args.questions, ranked))
        return
    for question, answers in zip(args.questions, ranked, strict=True):
        lines = [f"  {score:.3f}  {answer}" for answer, score in answers]
        lines = lines or [f"  no answer reaches a score of {args.min_score:g}"]
        show("\n".join(map(in_one_line, [question.strip(), *lines])))


def predict_options(parser: ArgumentParser) -> None:
    arguments.add_data(parser)
    arguments.add_output(parser, "FILE", ".csv, .xlsx, .json or .jsonl")
    parser.add_argument(
        "--question",
        action="append",
        default=[],
        metavar="Q",
        help="ask this of every image in the folder DATA; it can be repeated",
    )
    parser.add_argument("--top-k", type=int, metavar="K", help="add scores, and the K best answers")
    arguments.add_min_score(parser)
    parser.add_argument(
        "--evalai",
        nargs="?",
        const=True,
        metavar="QUESTIONS",
        help="check that this is a whole EvalAI submission for the official QUESTIONS (default: DATA)",
    )
    arguments.add_model(parser)


def predict(args: Namespace) -> None:
    """Answer a file of questions, or the same questions about a folder of images."""
    from lavis_hybridprompt.api.prediction import PredictionRequest

    data, evalai = arguments.data_of(args, args.data), args.data if args.evalai is True else args.evalai
    request = PredictionRequest.checked(data, args.output, args.question, args.top_k, args.min_score, evalai)
    arguments.answerer_of(args).fulfil(request)
    show(str(args.output))


def evaluate_options(parser: ArgumentParser) -> None:
    arguments.add_data(parser)
    arguments.add_metric(parser)
    parser.add_argument(
        "--report", type=Path, metavar="PAGE.html", help="write a page that shows the mistakes"
    )
    arguments.add_min_score(parser)
    parser.add_argument("--predictions", type=Path, metavar="FILE", help="score this file instead of a model")
    parser.add_argument(
        "--prediction-column",
        type=arguments.column_pair,
        action="append",
        default=[],
        metavar="OURS=THEIRS",
        help="a column of that file, such as answer=text",
    )
    arguments.add_model(parser)
    arguments.add_json(parser)


def evaluate(args: Namespace) -> None:
    """Score a model, or a file of predictions."""
    from lavis_hybridprompt.api.evaluation import check_evaluation, evaluate_predictions
    from lavis_hybridprompt.reports.accuracy import accuracy_table

    data = arguments.data_of(args, args.data)
    options = {name: getattr(args, name) for name in ("metric", "report", "min_score")}
    if args.predictions:
        if args.model or args.answers or args.regions or args.tiles:
            raise InputError(
                "--predictions scores a file, so it takes no --model, --answers, --regions or --tiles."
            )
        result = evaluate_predictions(data, args.predictions, columns=dict(args.prediction_column), **options)
    elif args.prediction_column:
        raise InputError("--prediction-column names a column of --predictions FILE. For DATA, use --column.")
    else:
        check_evaluation(data, **options)
        result = arguments.answerer_of(args).evaluate(data, **options)
    if args.json:
        show_json(result)
    else:
        show(accuracy_table(result) + (f"\n\nReport: {args.report}" if args.report else ""))


def explain_options(parser: ArgumentParser) -> None:
    parser.add_argument("image", type=Path, metavar="IMAGE")
    parser.add_argument("question", metavar="QUESTION")
    arguments.add_output(parser, "PAGE.html", "one self-contained page")
    arguments.add_model(parser)


def explain(args: Namespace) -> None:
    """Show the experts, training rows and prompts behind an answer."""
    from lavis_hybridprompt.api.checks import check_page_output, checked_questions
    from lavis_hybridprompt.data.images import load_image

    checked_questions([args.question])
    check_page_output(args.output, args.image)
    load_image(args.image)
    arguments.answerer_of(args).explain(args.image, args.question, args.output)
    show(str(args.output))
