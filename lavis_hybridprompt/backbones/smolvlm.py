"""SmolVLM, from its Hugging Face checkpoint: SigLIP reads an image's tiles, and Llama answers.

Adapters act only from the question on. So an image's keys and values never change, and they are its features:
training reads each image once, whatever the number of epochs.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from lavis_hybridprompt.backbones.decoder import Decoding
from lavis_hybridprompt.backbones.images import Visual
from lavis_hybridprompt.backbones.siglip import TileEncoder
from lavis_hybridprompt.backbones.tokenizer import BytePairTokenizer, Tokens
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import Checkpoint, load_frozen
from lavis_hybridprompt.nn.kv_cache import ROOT, Pass, TokenTree
from lavis_hybridprompt.nn.linear import Linear
from lavis_hybridprompt.nn.llama import Llama, LlamaShape
from lavis_hybridprompt.nn.transformer import look_up

logger = logging.getLogger(__name__)

INSTRUCTION = "\nGive a very brief answer."
MOST_TEXT_TOKENS = 1536
"""Of an image's text. Each one's keys and values take up to 80 kB."""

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
            self.vision = TileEncoder(
                config, self.language.shape.width, checkpoint.source, self._read_prefixes
            )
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
                layer.add_adapter(rank, switchable=True)

    def decoding(self, visuals: Sequence[Visual], images: Sequence[int], texts: Sequence[str]) -> Decoding:
        """Question `i` is `texts[i]`, about `visuals[images[i]]`."""
        for text in texts:
            if len(self.tokenizer.encode(text)) > self.longest_question:
                raise InputError(
                    f"The question '{text[:40]}...' is too long: over {self.longest_question} tokens."
                )
        return _SmolVLMDecoding(self, visuals, images, texts)

    @torch.no_grad()
    def _read_prefixes(self, visuals: list[Visual], texts: Sequence[Iterable[str]]) -> list[Visual]:
        """From the images' tokens and text to the keys and values of the prompts up to the question."""
        visuals = [replace(v, tags=self._first_lines(lines)) for v, lines in zip(visuals, texts, strict=True)]
        language, tree = self.language, TokenTree(cached=True)
        # Ids past the vocabulary are rows of the features.
        firsts = accumulate((len(visual.features) for visual in visuals), initial=language.shape.words)
        prompts = list(map(self.image_prompt, visuals, firsts))
        for image, prompt in enumerate(prompts):
            tree.extend(ROOT, prompt, image)
        features = torch.cat([visual.features for visual in visuals])
        for nodes in tree.unread(set()):
            language(look_up(nodes.tokens, language.words, features), nodes, adapted=False)
        spans = pairwise(accumulate(map(len, prompts), initial=0))
        return [replace(v, features=tree.cache.rows(*span)) for v, span in zip(visuals, spans, strict=True)]

    def _first_lines(self, lines: Iterable[str]) -> tuple[str, ...]:
        kept, room = [], MOST_TEXT_TOKENS
        for line in lines:
            if (room := room - len(self.tokenizer.encode(line)) - 1) < 0:
                _warn_of_long_text()
                break
            kept.append(line)
        return tuple(kept)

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
        text = "\n".join(["Text in the image:", *visual.tags, "\n"]) if visual.tags else ""
        return tokens + markup("<fake_token_around_image>") + self.tokenizer.encode(text)

    def question_prompt(self, text: str) -> Tokens:
        closing = self.tokenizer.encode_markup("<end_of_utterance>\nAssistant:")
        return self.tokenizer.encode(text + INSTRUCTION) + closing


@lru_cache(maxsize=1)
def _warn_of_long_text() -> None:
    logger.warning("An image has over %d tokens of text, so OCR leaves out its lower part.", MOST_TEXT_TOKENS)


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
        super().__init__(model.language.head, model.tokenizer.end, [visual.features for visual in visuals])
        self._model, self._images, self._texts = model, images, texts

    def _add_prompt(self, tree: TokenTree, question: int) -> int:
        prompt = self._model.question_prompt(self._texts[question])
        return tree.extend(tree.prefix_ends[self._images[question]], prompt, question)[-1]

    def _forward(self, nodes: Pass) -> Tensor:
        language = self._model.language
        return language(look_up(nodes.tokens, language.words, None), nodes)
