"""SmolVLM, from its Hugging Face checkpoint: SigLIP reads an image's tiles, and Llama answers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from lavis_hybridprompt.backbones.decoder import Decoding
from lavis_hybridprompt.backbones.images import ImageEncoder, Preprocessing, Visual, cut_into_squares
from lavis_hybridprompt.backbones.tokenizer import BytePairTokenizer, Tokens
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.attention import AttentionLayout
from lavis_hybridprompt.nn.checkpoint import Checkpoint, load_frozen
from lavis_hybridprompt.nn.kv_cache import ROOT, Pass, TokenTree
from lavis_hybridprompt.nn.linear import Linear, unloaded
from lavis_hybridprompt.nn.llama import Llama, LlamaShape
from lavis_hybridprompt.nn.transformer import Block, BlockShape, Stack, look_up

MOST_TILES = 6
"""The model has names for six rows and six columns."""
_ENLARGEMENT = 2
"""A tile is only 64 tokens, so small print is read far better at twice its size. Tiles stop there."""
INSTRUCTION = "\nGive a very brief answer."

# Each piece of our names that the checkpoint spells otherwise, in the order in which they are replaced.
_THEIR_NAMES = {
    "vision": {
        "connector": "model.connector.modality_projection.proj",
        "patches": "model.vision_model.embeddings.patch_embedding",
        "positions": "model.vision_model.embeddings.position_embedding.weight",
        "attention.query": "self_attn.q_proj",
        "attention.key": "self_attn.k_proj",
        "attention.value": "self_attn.v_proj",
        "attention.output": "self_attn.out_proj",
        "attention_norm": "layer_norm1",
        "mlp_norm": "layer_norm2",
        "expand": "mlp.fc1",
        "contract": "mlp.fc2",
        "stack": "model.vision_model.encoder",
        "final_norm": "model.vision_model.post_layernorm",
    },
    "language": {
        "words": "model.text_model.embed_tokens.weight",
        "head": "lm_head",
        "attention_norm": "input_layernorm",
        "mlp_norm": "post_attention_layernorm",
        "final_norm": "model.text_model.norm",
        "layers": "model.text_model.layers",
        "qkv.weight_1": "self_attn.k_proj.weight",
        "qkv.weight_2": "self_attn.v_proj.weight",
        "qkv": "self_attn.q_proj",
        "output": "self_attn.o_proj",
        "gate_up.weight_1": "mlp.up_proj.weight",
        "gate_up": "mlp.gate_proj",
        "contract": "mlp.down_proj",
    },
}


@dataclass(frozen=True)
class Tiling(Preprocessing):
    """The image stretched over a grid of tiles, and below them a row that starts with the whole image."""

    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    tiles: int = 1

    def grid(self, width: int, height: int) -> tuple[int, int]:
        """Rows and columns; none if one tile is enough."""
        longer = max(width, height)
        along = min(self.tiles, math.ceil(_ENLARGEMENT * longer / self.size))
        if along == 1:
            return 0, 0
        # A side that overhangs a tile by less than a pixel gets no further one.
        rows, columns = (
            math.ceil(max(1, along * self.size * side // longer) / self.size) for side in (height, width)
        )
        return rows, columns

    def __call__(self, image: Image.Image) -> Tensor:
        """An RGB image gives [3, (rows + 1) * size, columns * size], or [3, size, size] without tiles."""
        rows, columns = self.grid(*image.size)
        sheet = Image.new("RGB", (max(1, columns) * self.size, (rows + 1) * self.size))
        if rows:
            image = image.resize((columns * self.size, rows * self.size), Image.Resampling.LANCZOS)
            sheet.paste(image)
        sheet.paste(image.resize((self.size, self.size), Image.Resampling.LANCZOS), (0, rows * self.size))
        return self.normalize(sheet)


class TileEncoder(ImageEncoder):
    """SigLIP and the connector. A visual holds each tile's tokens and corners, the whole image's last."""

    preprocessing: Tiling

    def __init__(self, config: Mapping[str, Any], width: int, source: str) -> None:
        super().__init__()
        # A stored config leaves out the values that are transformers' defaults.
        vision = config["vision_config"]
        shape = BlockShape(
            width=vision.get("hidden_size", 1152),
            hidden=vision.get("intermediate_size", 3072),
            heads=vision.get("num_attention_heads", 16),
            pre_norm=True,
            eps=vision.get("layer_norm_eps", 1e-6),
            gelu="tanh",
        )
        self.source = source
        self.preprocessing = Tiling(vision.get("image_size", 224))
        self.patch_size, self.shuffle = vision.get("patch_size", 32), config.get("scale_factor", 2)
        self.patches = Linear(3 * self.patch_size**2, shape.width)
        self.positions = unloaded((self.preprocessing.size // self.patch_size) ** 2, shape.width)
        self.stack = Stack(Block(shape) for _ in range(vision.get("num_hidden_layers", 12)))
        self.final_norm = nn.LayerNorm(shape.width, shape.eps)
        self.connector = Linear(shape.width * self.shuffle**2, width, bias=False)

    @property
    def tiles(self) -> int:
        """At most so many tiles on the longer side; 1 is the whole image only."""
        return self.preprocessing.tiles

    @tiles.setter
    def tiles(self, tiles: int) -> None:
        if not 1 <= tiles <= MOST_TILES:
            raise InputError(f"tiles must be between 1 and {MOST_TILES}, not {tiles}.")
        self.preprocessing = replace(self.preprocessing, tiles=tiles)

    @property
    def identity(self) -> str | None:
        if self.positions.requires_grad:
            return None
        return f"siglip {self.source} {self.preprocessing} {self.patches.dtype} {self.positions.device.type}"

    def forward(self, pixels: Sequence[Tensor] | Tensor) -> list[Visual]:
        size = self.preprocessing.size
        boxes = [_corners(sheet.shape[1] // size - 1, sheet.shape[2] // size) for sheet in pixels]
        counts = [len(corners) for corners in boxes]
        sheets = zip(pixels, counts, strict=True)
        tiles = [tile for sheet, count in sheets for tile in cut_into_squares(sheet[None], size)[0, :count]]
        features = torch.cat([self._encode(group) for group in self.groups(tiles)]).split(counts)
        return [
            Visual(tokens.flatten(0, 1), corners) for tokens, corners in zip(features, boxes, strict=True)
        ]

    def _encode(self, tiles: Tensor) -> Tensor:
        count, patches = len(tiles), len(self.positions)
        x = self.patches(cut_into_squares(tiles, self.patch_size).flatten(2).flatten(0, 1))
        x = (x.unflatten(0, (count, patches)) + self.positions.float()).flatten(0, 1)
        x = self.final_norm(self.stack(x, AttentionLayout.within([patches] * count)))
        # The pixel shuffle: a square of neighbouring patches becomes one token.
        side = math.isqrt(patches) // self.shuffle
        x = x.view(count, side, self.shuffle, side, -1).transpose(2, 3).reshape(count * side**2, -1)
        return self.connector(x).unflatten(0, (count, -1))


def _corners(rows: int, columns: int) -> Tensor:
    tiles = [
        (column / columns, row / rows, (column + 1) / columns, (row + 1) / rows)
        for row in range(rows)
        for column in range(columns)
    ]
    return torch.tensor([*tiles, (0.0, 0.0, 1.0, 1.0)])


class SmolVLMBackbone(nn.Module):
    longest_question = 1024

    def __init__(self, checkpoint: Checkpoint, tiles: int = 1) -> None:
        super().__init__()
        config = checkpoint.config
        if config.get("model_type") not in ("idefics3", "smolvlm"):
            raise InputError(f"{checkpoint.file} is not SmolVLM, or lacks its config.json.")
        self.source = checkpoint.source
        self.tokenizer = BytePairTokenizer(checkpoint.file.with_name("tokenizer.json"))
        with checkpoint.expecting_tensors():
            self.language = Llama(_language_shape(config["text_config"]))
            self.vision = TileEncoder(config, self.language.shape.width, checkpoint.source)
            load_frozen(self, self._our_tensors(checkpoint), checkpoint.file)
        self.vision.tiles = tiles

    def _our_tensors(self, checkpoint: Checkpoint) -> dict[str, Tensor]:
        """The matrices stay in the file's own type, so that they are mapped and not copied."""
        theirs = checkpoint.tensors()
        theirs.setdefault("lm_head.weight", theirs["model.text_model.embed_tokens.weight"])
        ours = {}
        for name in self.state_dict():
            tensor = theirs.pop(_their_name(name))
            ours[name] = tensor.float() if tensor.dim() == 1 else tensor.flatten(1)
        return ours | theirs

    def add_adapters(self, rank: int) -> None:
        for layer in self.language.layers.modules():
            if isinstance(layer, Linear):
                layer.add_adapter(rank)

    def decoding(self, visuals: Sequence[Visual], images: Sequence[int], texts: Sequence[str]) -> Decoding:
        """Question `i` is `texts[i]`, about `visuals[images[i]]`."""
        for text in texts:
            if len(self.tokenizer.encode(text)) > self.longest_question:
                raise InputError(
                    f"The question '{text[:40]}...' is too long: over {self.longest_question} tokens."
                )
        return _SmolVLMDecoding(self, visuals, images, texts)

    def image_prompt(self, visual: Visual, first: int) -> Tokens:
        """The prompt up to the question. The visual's features have the ids from `first` on."""
        assert visual.boxes is not None
        *tiles, _ = visual.boxes.tolist()
        columns = sum(top == 0 for _, top, _, _ in tiles)
        labels = []
        for index in range(len(tiles)):
            row, column = divmod(index, columns)
            start = "\n" if row and not column else ""
            labels.append(f"{start}<fake_token_around_image><row_{row + 1}_col_{column + 1}>")
        labels.append(("\n\n" if tiles else "") + "<fake_token_around_image><global-img>")

        markup, each = self.tokenizer.encode_markup, len(visual.features) // len(labels)
        tokens = markup("<|im_start|>User:")
        for index, label in enumerate(labels):
            tokens += (*markup(label), *range(first + index * each, first + (index + 1) * each))
        return tokens + markup("<fake_token_around_image>")

    def question_prompt(self, text: str) -> Tokens:
        closing = self.tokenizer.encode_markup("<end_of_utterance>\nAssistant:")
        return self.tokenizer.encode(text + INSTRUCTION) + closing


def _their_name(ours: str) -> str:
    part, name = ours.split(".", 1)
    for piece, theirs in _THEIR_NAMES[part].items():
        name = name.replace(piece, theirs)
    return name


def _language_shape(text: Mapping[str, Any]) -> LlamaShape:
    heads = text.get("num_attention_heads", 32)
    return LlamaShape(
        words=text["vocab_size"],
        width=text["hidden_size"],
        hidden=text["intermediate_size"],
        layers=text.get("num_hidden_layers", 32),
        heads=heads,
        kv_heads=text.get("num_key_value_heads") or heads,
        head_width=text.get("head_dim") or text["hidden_size"] // heads,
        rope_theta=(text.get("rope_parameters") or text).get("rope_theta", 10000),
        eps=text.get("rms_norm_eps", 1e-6),
    )


class _SmolVLMDecoding(Decoding):
    """Each image is one trunk of the token tree, and its questions branch from it."""

    def __init__(
        self, model: SmolVLMBackbone, visuals: Sequence[Visual], images: Sequence[int], texts: Sequence[str]
    ) -> None:
        super().__init__(model.language.head, model.tokenizer.end)
        self._model, self._images, self._texts = model, images, texts
        self._features = torch.cat([visual.features for visual in visuals]).to(model.language.words.device)
        self._image_prompts = []
        first = model.language.shape.words  # ids past the vocabulary are rows of the features
        for visual in visuals:
            self._image_prompts.append(model.image_prompt(visual, first))
            first += len(visual.features)

    def _add_prompt(self, tree: TokenTree, question: int) -> int:
        image = self._images[question]
        trunk = tree.extend(ROOT, self._image_prompts[image], ("image", image))
        return tree.extend(trunk[-1], self._model.question_prompt(self._texts[question]), question)[-1]

    def _forward(self, nodes: Pass) -> Tensor:
        language = self._model.language
        return language(look_up(nodes.tokens, language.words, self._features), nodes)
