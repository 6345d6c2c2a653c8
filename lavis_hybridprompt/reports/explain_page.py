"""One self-contained HTML page that shows how the model answered one question.

The page has no script and may load nothing, so it is safe to open and to pass on.
"""

import re
from pathlib import Path

from PIL import Image

from lavis_hybridprompt.files import write_text
from lavis_hybridprompt.reports.distribution import DECADES, group_by_topic
from lavis_hybridprompt.reports.explanation import Explanation, TemplateView
from lavis_hybridprompt.reports.pages import templates
from lavis_hybridprompt.reports.pictures import data_url, downscaled, heat_map, shades

SLOT = re.compile(r"(\[(?:ANS|TOP|CLS|SEP|ENC|MASK|SOFT\d*|S\d+)\])")
FILLED_TEMPLATE = re.compile(r"(.* which is an? )(.+?)( such as )(.+)( and we can notice that\b.*)")
_THUMBNAIL_SIDE = 240


def write_explain_page(explanation: Explanation, path: Path) -> None:
    photo, template = downscaled(explanation.image), explanation.template
    html = (
        templates(percent=_percent, shades=shades, pieces=SLOT.split, slot_kind=_slot_kind)
        .get_template("explain.html")
        .render(
            explanation=explanation,
            photo=data_url(photo),
            thumbnail=lambda image: data_url(downscaled(image, _THUMBNAIL_SIDE)),
            template=template,
            **(_template_layout(template, photo) if template else {"groups": []}),
        )
    )
    write_text(path, html)


def _template_layout(template: TemplateView, photo: Image.Image) -> dict[str, object]:
    _check_lengths(template)
    groups = group_by_topic(template.distribution)
    names = [group.name for group in groups]
    return {
        "template_parts": _template_parts(template.text),
        "groups": groups,
        "open_group": names.index(template.filled_topic) if template.filled_topic in names else 0,
        "decades": DECADES,
        "heat_map": lambda weights: data_url(heat_map(photo, template.boxes, weights)),
    }


def _template_parts(template: str) -> tuple[str, ...]:
    """Fixed wording and what was filled in, by turns. Wording other than the paper's stays in one piece."""
    filled = FILLED_TEMPLATE.fullmatch(template)
    return filled.groups() if filled else (template,)


def _percent(probability: float) -> str:
    return "<0.1%" if 0 < probability < 0.0005 else f"{probability:.1%}"


def _slot_kind(piece: str) -> str:
    """The CSS class of a slot; empty for ordinary text."""
    if not SLOT.fullmatch(piece):
        return ""
    if piece == "[ANS]":
        return "answer"
    return "soft" if piece.startswith("[SOFT") else "other"


def _check_lengths(template: TemplateView) -> None:
    """Weights that are out by one would still draw, and put the attention on the wrong word."""
    tokens, boxes = len(template.tokens), len(template.boxes)
    for view in template.attention:
        if len(view.words) not in (0, tokens) or len(view.image) not in (0, boxes):
            raise ValueError(f"the weights of '{view.title}' do not fit {tokens} tokens and {boxes} boxes")
    matrix = template.token_attention
    if matrix and {len(matrix), *map(len, matrix)} != {tokens}:
        raise ValueError(f"token_attention is not {tokens} by {tokens}")
