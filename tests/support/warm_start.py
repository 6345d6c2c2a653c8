"""Imported once by the server in `runs`, so that its processes start with the slow loading done."""

from io import BytesIO

from matplotlib.figure import Figure

import lavis_hybridprompt.api.training
import lavis_hybridprompt.training.run  # noqa: F401
from lavis_hybridprompt.prompts.cloze import to_cloze
from lavis_hybridprompt.prompts.topics import Topics

to_cloze("What color is the square?")
Topics.builtin()
Figure().add_subplot().figure.savefig(BytesIO(), format="png")
