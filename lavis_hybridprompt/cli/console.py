"""Results go to stdout; logs and errors go to stderr, with no traceback for a user's mistake."""

import io
import json
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from lavis_hybridprompt.errors import InputError


class _BesideBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(printable(self.format(record)), file=sys.stderr)


@contextmanager
def console() -> Iterator[None]:
    logger, handler = logging.getLogger("lavis_hybridprompt"), _BesideBars()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # LAVIS's pinned dependencies warn on import about torch features that our runs do not use.
    warnings.filterwarnings("ignore", category=FutureWarning, module="fairscale|torch|timm|transformers")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal's encoding may lack a letter of an answer
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (InputError, OSError) as error:
        of_file = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
        print(f"error: {printable(of_file or str(error))}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Stopped.", file=sys.stderr)
        sys.exit(130)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def printable(text: str) -> str:
    """Users' text must not reach the terminal as control codes."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def in_one_line(text: str) -> str:
    """A line break in users' text must not pass for a line of our own."""
    return printable(text).replace("\n", "\\n")


def show(text: str) -> None:
    print(printable(text))


def show_json(value: object) -> None:
    print(json.dumps(value, indent=1))
