"""HybridPrompt and TCF for LAVIS. Importing this package registers them, before or after LAVIS itself."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

from lavis_hybridprompt.errors import InputError

if TYPE_CHECKING:
    from lavis_hybridprompt.api.answerer import Answerer, load
    from lavis_hybridprompt.api.averaging import average
    from lavis_hybridprompt.api.comparison import ablate, compare
    from lavis_hybridprompt.api.evaluation import evaluate_predictions
    from lavis_hybridprompt.api.files import Data
    from lavis_hybridprompt.api.training import train

__all__ = [
    "Answerer",
    "Data",
    "InputError",
    "ablate",
    "average",
    "compare",
    "evaluate_predictions",
    "load",
    "train",
]
_MODULES = {
    "Answerer": "answerer",
    "Data": "files",
    "ablate": "comparison",
    "average": "averaging",
    "compare": "comparison",
    "evaluate_predictions": "evaluation",
    "load": "answerer",
    "train": "training",
}

# LAVIS takes seconds to import, and `--help` and answering do without it.
register_post_import_hook(lambda _: import_module(f"{__name__}.plugin"), "lavis")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api.{_MODULES[name]}"), name)
