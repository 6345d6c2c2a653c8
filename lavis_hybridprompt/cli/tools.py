"""Commands that prepare data or combine results."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lavis_hybridprompt.cli import arguments
from lavis_hybridprompt.cli.console import show, show_json
from lavis_hybridprompt.errors import InputError


def regions_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="IMAGES", help="a folder of images, or features to convert"
    )
    arguments.add_output(parser, "STORE", "a new file")
    parser.add_argument(
        "--detector", help="the DETR weights to run; for features, the name of what made them"
    )
    parser.add_argument(
        "--sizes", type=Path, help="image sizes that the features lack: a table, or the images"
    )
    parser.add_argument("--tag-names", type=Path, metavar="FILE", help="class names, one a line")
    parser.add_argument(
        "--tags", type=Path, nargs="+", metavar="FILE", help="each image's tags: Oscar's questions or labels"
    )
    parser.add_argument("--coco-tags", action="store_true", help="keep only the tags in COCO's 80 classes")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")


def regions(args: Namespace) -> None:
    """Detect regions in images, or convert another detector's features."""
    from lavis_hybridprompt.data.regions import open_regions
    from lavis_hybridprompt.store.region_store import convert_regions, extract_regions, holds_images

    options = {name: getattr(args, name) for name in ("sizes", "tag_names", "tags", "coco_tags")}
    if holds_images(args.source):
        if any(options.values()):
            raise InputError(f"--sizes and the tag options go with features, but {args.source} holds images.")
        count, has_tags = extract_regions(args.source, args.output, args.detector, args.device), True
    else:
        source = open_regions(args.source, detector=args.detector, **options)
        count, has_tags = convert_regions(source, args.output), source.has_tags
    show(f"{args.output}: {count} images" + ("" if has_tags else ", without tags"))


def average_options(parser: ArgumentParser) -> None:
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL", help="model folders, or one run")
    parser.add_argument(
        "--last", type=int, nargs="+", default=[], metavar="K", help="the run's last K epochs"
    )
    parser.add_argument("--val", type=Path, metavar="DATA", help="score each K here, and keep the best")
    arguments.add_output(parser, "MODEL", "a new model folder")
    arguments.add_metric(parser)
    arguments.add_reading(parser)
    arguments.add_regions(parser)
    arguments.add_json(parser)


def average(args: Namespace) -> None:
    """Average the weights of several models."""
    from lavis_hybridprompt.api import averaging

    val = args.val and arguments.data_of(args, args.val)
    rows = averaging.average(
        args.models, args.output, last=args.last, val=val, metric=args.metric, regions=args.regions
    )
    if args.json:
        show_json(rows)
        return
    for row in rows:
        scored = f": {row['metric']} {row['accuracy']:.2f}" if "accuracy" in row else ""
        show(f"{row['models']} models{scored}" + (f", saved as {args.output}" if row["saved"] else ""))


def vote_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", type=Path, nargs="+", metavar="FILE", help="predictions; ties go to the earliest"
    )
    arguments.add_output(parser, "FILE", ".csv, .xlsx, .json or .jsonl")


def vote(args: Namespace) -> None:
    """Combine prediction files by majority."""
    from lavis_hybridprompt.api.files import check_predictions_output
    from lavis_hybridprompt.data import voting
    from lavis_hybridprompt.data.predictions import write_predictions

    check_predictions_output(args.output, *args.files)
    write_predictions(args.output, voting.vote(args.files))
    show(str(args.output))


def download_options(parser: ArgumentParser) -> None:
    splits = ["train", "val", "test"]
    parser.add_argument("dataset", choices=["vqav2"])
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--splits", nargs="+", choices=splits, default=splits)
    parser.add_argument("--mirror", metavar="URL", help="a server that holds the official zip files")


def download(args: Namespace) -> None:
    """Fetch VQA v2 and lay it out for the recipes."""
    from lavis_hybridprompt.data.download import download_vqav2

    download_vqav2(args.folder, args.splits, args.mirror)
    show(str(args.folder))
