"""The command that serves a model over HTTP."""

import logging
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

from lavis_hybridprompt.cli import arguments
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.server.limits import MB, Limits

logger = logging.getLogger(__name__)

_EXTRA = ("fastapi", "fastapi_offline", "python_multipart", "uvicorn")


def serve_options(parser: ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_min_score(parser)
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, this machine only")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes any free one")
    parser.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="a further name to answer to, such as that of a proxy in front",
    )
    for option, default, text in (
        ("--max-queue", Limits.queue, "requests at a time; further ones get a 503"),
        ("--max-upload-mb", Limits.upload_mb, "the size of one request"),
        ("--cache-mb", Limits.cache_mb, "memory for the features of recent images"),
    ):
        parser.add_argument(
            option, type=int, default=default, metavar="N", help=f"{text} (default: {default})"
        )


def serve(args: Namespace) -> None:
    """Answer over HTTP, with a page to try the model on."""
    if not all(map(find_spec, _EXTRA)):
        raise InputError("Serving needs the extra [serve]: pip install '.[serve]' in the package's clone")
    from lavis_hybridprompt.server.guard import is_loopback
    from lavis_hybridprompt.server.listening import address_of, listen, server_for

    _check_options(args)
    with listen(args.host, args.port) as listener:  # a taken port is told before the model loads
        from PIL import Image

        from lavis_hybridprompt.server.app import create_app

        answerer = arguments.answerer_of(args)
        # A model that cannot read uploads fails now, and no client waits for weights to be prepared.
        answerer.ask(Image.new("RGB", (64, 64)), "What is this?")
        is_local = is_loopback(listener.getsockname()[0])
        app = create_app(
            answerer,
            Path(*Path(args.model or "base").parts[-2:]).as_posix(),
            min_score=args.min_score,
            limits=Limits(args.max_queue, args.max_upload_mb, cache_mb=args.cache_mb),
            hosts=[args.host, *args.allow_host] if is_local or args.allow_host else None,
        )
        if not is_local:
            logger.warning("Anyone who can reach this port can use the model: there is no login and no TLS.")
        logger.info("Serving at %s (Ctrl-C stops it)", address_of(listener))
        server_for(app).run([listener])


def _check_options(args: Namespace) -> None:
    from lavis_hybridprompt.api.checks import check_min_score
    from lavis_hybridprompt.data.embedded import MAX_EMBEDDED_BYTES

    check_min_score(args.min_score)
    if args.regions:
        raise InputError("The server reads uploaded images, which a --regions file does not hold.")
    for option, value, least, most in (
        ("--port", args.port, 0, 65_535),
        ("--max-queue", args.max_queue, 1, 10_000),
        ("--max-upload-mb", args.max_upload_mb, 1, MAX_EMBEDDED_BYTES // MB),
        ("--cache-mb", args.cache_mb, 0, 1_000_000),
    ):
        if not least <= value <= most:
            raise InputError(f"{option} must be between {least} and {most:,}, not {value}.")
