"""Tiny random weights in the released checkpoints' layouts, and a few questions to train them on."""

import json
import random
import string

import torch
from PIL import Image
from safetensors.torch import save_file

WORDS = (
    "what which where how many is are the a an there this color of in on it and we can notice that such as "
    "yes no red green blue cat dog fire hydrant truck left right side square picture bright "
    "judge number others"
)
CHARACTERS = string.ascii_lowercase + string.digits
VOCABULARY = list(
    dict.fromkeys(
        [
            *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
            *WORDS.split(),
            *CHARACTERS,
            *string.punctuation,
            *(f"##{character}" for character in CHARACTERS),
        ]
    )
)
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
IMAGE_SIZE = 32


def save_checkpoint(folder, model, config):
    """Weights are drawn wider than at initialisation, so that every input matters to the output."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        scales = "norm" in name.lower() and name.endswith("weight")
        parameter.data = torch.randn(parameter.shape, generator=generator) * 0.15 + scales
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: t.clone() for name, t in model.state_dict().items() if not name.endswith("decoder.bias")}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(config.to_json_string(use_diff=False))
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    return folder


def write_tiny_blip(folder):
    from transformers import BlipConfig, BlipForQuestionAnswering

    text = {**SIZES, "vocab_size": len(VOCABULARY) + 2, "encoder_hidden_size": SIZES["hidden_size"]}
    config = BlipConfig(text_config=text, vision_config={**SIZES, "image_size": IMAGE_SIZE, "patch_size": 8})
    model = BlipForQuestionAnswering(config)
    decoder = model.text_decoder
    decoder.cls.predictions.decoder.weight = decoder.bert.embeddings.word_embeddings.weight
    return save_checkpoint(folder, model, config)


def write_tiny_bert(folder):
    from transformers import BertConfig, BertForPreTraining

    config = BertConfig(**SIZES, vocab_size=len(VOCABULARY))
    return save_checkpoint(folder, BertForPreTraining(config), config)


def write_questions(folder, name, images, seed=0):
    """`name`.json with three questions on each of `images` new pictures of one colored square."""
    rng, rows = random.Random(f"{name} {seed}"), []
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for number in range(images):
        color, side = rng.choice(["red", "green", "blue"]), rng.choice(["left", "right"])
        picture = Image.frombytes("L", (40, 40), bytes(rng.randrange(200, 256) for _ in range(1600))).convert(
            "RGB"
        )
        picture.paste(color, (0, 10, 20, 30) if side == "left" else (20, 10, 40, 30))
        image = f"images/{name}_{number}.png"
        picture.save(folder / image)
        rows += [
            {"image": image, "question": "What color is the square?", "answer": color},
            {"image": image, "question": "Which side is the square on?", "answer": side},
            {"image": image, "question": "Is the square red?", "answer": "yes" if color == "red" else "no"},
        ]
    (folder / f"{name}.json").write_text(json.dumps(rows))
    return folder / f"{name}.json"
