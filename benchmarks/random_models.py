"""BLIP and SmolVLM at their released sizes with random weights, for a machine that cannot download them."""

import json
import random
import string
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers
import torch
import transformers
from measure import Row
from PIL import Image
from safetensors.torch import save_file

ANSWERS = ["yes", "no", "red", "blue", "two dogs"]
OPENINGS = ["What is", "What color is", "Is there", "How many are", "Where is"]
WORDS = ["the", "dog", "table", "on", "left", "of", "behind", "chair", "red", "small"]
_MARKUP = ["<|im_start|>", "<global-img>", "<fake_token_around_image>", "<end_of_utterance>"]
_IMAGE_TOKEN = 49190


class Peer(NamedTuple):
    """transformers' model, with its own image processor."""

    model: Any
    processor: Any
    prompt: Callable[[str], list[int]]
    """As many tokens as it reads for a question."""


def random_blip(folder: Path, layers: int | None) -> Peer:
    depth = {"num_hidden_layers": layers or 12}
    config = transformers.BlipConfig(
        text_config={"num_attention_heads": 12, **depth},
        vision_config={"image_size": 384, "initializer_range": 0.02, **depth},
    )
    words = dict.fromkeys(" ".join(ANSWERS + OPENINGS + WORDS).lower().split())
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *string.punctuation]
    tokens += [f"word{n}" for n in range(config.text_config.vocab_size - 2 - len(tokens))]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    model = _saved(transformers.BlipForQuestionAnswering(config), folder)
    return Peer(model, transformers.BlipImageProcessor(), lambda text: [5] * (len(text.split()) + 3))


def random_smolvlm(folder: Path, layers: int | None) -> Peer:
    """The sizes of SmolVLM-500M, without tiles."""
    text = {"model_type": "llama", "vocab_size": 49280, "hidden_size": 960, "intermediate_size": 2560}
    text |= {"num_hidden_layers": layers or 32, "num_attention_heads": 15, "num_key_value_heads": 5}
    vision = {"hidden_size": 768, "num_attention_heads": 12, "num_hidden_layers": layers or 12}
    vision |= {"image_size": 512, "patch_size": 16}
    config = {"text_config": text, "vision_config": vision, "scale_factor": 4, "image_token_id": _IMAGE_TOKEN}
    (folder / "config.json").write_text(json.dumps({"model_type": "idefics3", **config}))
    sentences = [f"{opening} {' '.join(WORDS)}?" for opening in OPENINGS]
    sentences += [*(f" {a.capitalize()}." for a in ANSWERS), "User:\nGive a very brief answer.\nAssistant:"]
    # Every row of the head must be a token that can be written.
    sentences += [f" {_letters(number)}" for number in range(text["vocab_size"])]
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        sentences[: -text["vocab_size"]] * 1000 + sentences,
        vocab_size=text["vocab_size"],
        min_frequency=1,
        show_progress=False,
        special_tokens=_MARKUP,
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    model = transformers.Idefics3ForConditionalGeneration(
        transformers.Idefics3Config(**config, pad_token_id=0)
    )
    tile = {"longest_edge": 512}
    return Peer(
        _saved(model.bfloat16(), folder),
        transformers.Idefics3ImageProcessor(do_image_splitting=False, size=tile, max_image_size=tile),
        lambda question: [5] * 5 + [_IMAGE_TOKEN] * 64 + [5] * (len(question.split()) + 14),
    )


def write_rows(folder: Path, images: int, each: int) -> list[Row]:
    """JPEG files of a photo's size, each with questions of 4 to 14 words."""
    folder.mkdir()
    rng, rows = random.Random(folder.name), []
    for number in range(images):
        path = folder / f"{number}.jpg"
        blotches = Image.fromarray(torch.randint(256, (60, 80, 3), dtype=torch.uint8).numpy())
        blotches.resize((640, 480)).save(path)
        for _ in range(each):
            words = [rng.choice(OPENINGS), *rng.choices(WORDS, k=rng.randint(2, 11))]
            rows.append(
                {"image": str(path), "question": f"{' '.join(words)}?", "answer": rng.choice(ANSWERS)}
            )
    return rows


def _letters(number: int) -> str:
    return "".join(string.ascii_lowercase[number // 26**place % 26] for place in range(4))


def _saved(model: Any, folder: Path) -> Any:
    save_file({name: t.clone() for name, t in model.state_dict().items()}, folder / "model.safetensors")
    return model.eval()
