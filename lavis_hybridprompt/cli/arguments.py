"""Options that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lavis_hybridprompt.api.answerer import Answerer
    from lavis_hybridprompt.api.files import Data


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_output(parser: ArgumentParser, metavar: str, text: str) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar=metavar, help=text)


def add_answers(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--answers", type=Path, metavar="FILE", help="candidate answers: a JSON list, or one a line"
    )


def add_regions(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--regions", type=Path, metavar="STORE", help="region features, in place of the detector"
    )


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model", help="a run, a model folder, or an untrained model: base (the default) or smolvlm"
    )
    parser.add_argument(
        "--tiles", type=int, metavar="N", help="for SmolVLM: at most N on an image's longer side"
    )
    add_answers(parser)
    add_regions(parser)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument(
        "--precision", choices=["auto", "float32", "bfloat16", "int8"], help="default: the model's own"
    )


def add_min_score(parser: ArgumentParser) -> None:
    parser.add_argument("--min-score", type=float, metavar="S", help="abstain below this score, from 0 to 1")


def add_metric(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--metric",
        metavar="NAME",
        help="exact_match, vqa_accuracy, anls, relaxed or set_match (default: by the data)",
    )


def add_reading(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--images", type=Path, metavar="FOLDER", help="where image paths start (default: beside DATA)"
    )
    parser.add_argument(
        "--column",
        type=column_pair,
        action="append",
        default=[],
        metavar="OURS=YOURS",
        help="such as image=image_name; with nothing after =, that column is ignored",
    )
    parser.add_argument(
        "--encoding", metavar="NAME", help="of text that is not UTF-8, such as cp1252 or utf-16"
    )


def add_data(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="questions: CSV, TSV, Excel, JSON, JSON Lines, Parquet or a folder",
    )
    add_reading(parser)
    parser.add_argument(
        "--annotations", type=Path, metavar="FILE", help="the official annotation file for DATA"
    )


def data_of(args: Namespace, path: Path) -> "Data":
    from lavis_hybridprompt.api.files import Data

    annotations = args.annotations if path is getattr(args, "data", None) else None
    return Data(path, args.images, dict(args.column), annotations, args.encoding)


def answerer_of(args: Namespace) -> "Answerer":
    from lavis_hybridprompt.api.answerer import load

    return load(
        args.model,
        answers=args.answers,
        regions=args.regions,
        device=args.device,
        precision=args.precision,
        tiles=args.tiles,
    )


def column_pair(text: str) -> tuple[str, str]:
    ours, equals, yours = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"'{text}' is not of the form image=image_name")
    return ours, yours
