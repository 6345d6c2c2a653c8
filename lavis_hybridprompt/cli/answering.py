"""Commands that answer.

Each imports what it needs when it runs, so that `--help` is instant, and checks its input before it loads
a model.
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from lavis_hybridprompt.cli import arguments
from lavis_hybridprompt.cli.console import show, show_json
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
        show("\n".join(cloze.text for _, cloze in clozes))


def ask_options(parser: ArgumentParser) -> None:
    parser.add_argument("image", type=Path, metavar="IMAGE")
    parser.add_argument("questions", nargs="+", metavar="QUESTION")
    parser.add_argument("--top-k", type=int, default=1, metavar="K", help="how many answers to show")
    arguments.add_model(parser)
    arguments.add_json(parser)


def ask(args: Namespace) -> None:
    """Answer questions about one image."""
    from lavis_hybridprompt.api.checks import check_top_k, checked_questions
    from lavis_hybridprompt.data.images import load_image

    checked_questions(args.questions)
    check_top_k(args.top_k)
    if not args.regions:
        load_image(args.image)
    ranked = zip(
        args.questions, arguments.answerer_of(args).ask(args.image, args.questions, args.top_k), strict=True
    )
    if args.json:
        show_json(
            [{"question": q, "answers": [answer._asdict() for answer in answers]} for q, answers in ranked]
        )
        return
    for question, answers in ranked:
        show("\n".join([question, *(f"  {score:.3f}  {answer}" for answer, score in answers)]))


def predict_options(parser: ArgumentParser) -> None:
    arguments.add_data(parser)
    arguments.add_output(parser, "FILE", ".json, .jsonl or .csv")
    parser.add_argument("--top-k", type=int, metavar="K", help="add scores, and the K best answers")
    parser.add_argument(
        "--evalai",
        nargs="?",
        const=True,
        metavar="QUESTIONS",
        help="check that this is a whole EvalAI submission for the official QUESTIONS (default: DATA)",
    )
    arguments.add_model(parser)


def predict(args: Namespace) -> None:
    """Answer a file of questions."""
    from lavis_hybridprompt.api.checks import records_to_predict

    data, evalai = arguments.data_of(args, args.data), args.data if args.evalai is True else args.evalai
    records_to_predict(data, args.output, args.top_k, evalai)
    arguments.answerer_of(args).predict(data, args.output, top_k=args.top_k, evalai=evalai)
    show(str(args.output))


def evaluate_options(parser: ArgumentParser) -> None:
    arguments.add_data(parser)
    parser.add_argument("--predictions", type=Path, metavar="FILE", help="score this file instead of a model")
    arguments.add_model(parser)
    arguments.add_json(parser)


def evaluate(args: Namespace) -> None:
    """Score a model, or a file of predictions."""
    from lavis_hybridprompt.api.evaluation import evaluate_predictions
    from lavis_hybridprompt.reports.accuracy import accuracy_table

    data = arguments.data_of(args, args.data)
    if not args.predictions:
        data.records(need_answers=True)
        report = arguments.answerer_of(args).evaluate(data)
    elif args.model or args.answers or args.regions:
        raise InputError("--predictions scores a file, so it takes no --model, --answers or --regions.")
    else:
        report = evaluate_predictions(data, args.predictions)
    if args.json:
        show_json(report)
    else:
        show(accuracy_table(report))


def explain_options(parser: ArgumentParser) -> None:
    parser.add_argument("image", type=Path, metavar="IMAGE")
    parser.add_argument("question", metavar="QUESTION")
    arguments.add_output(parser, "PAGE.html", "one self-contained page")
    arguments.add_model(parser)


def explain(args: Namespace) -> None:
    """Show the prompts, topics and attention behind an answer."""
    from lavis_hybridprompt.api.checks import check_page_output, checked_questions
    from lavis_hybridprompt.data.images import load_image

    checked_questions([args.question])
    check_page_output(args.output, args.image)
    load_image(args.image)
    arguments.answerer_of(args).explain(args.image, args.question, args.output)
    show(str(args.output))
