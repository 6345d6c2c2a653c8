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
WIDTH, HIDDEN, LAYERS = SIZES["hidden_size"], SIZES["intermediate_size"], SIZES["num_hidden_layers"]
PATCH_SIZE, POSITIONS = 8, 512


def write_tiny_blip(folder):
    words = len(VOCABULARY) + 2
    shapes = {
        **_vit_shapes("vision_model"),
        **_bert_shapes("text_encoder", words, blip=True),
        **_bert_shapes("text_decoder.bert", words, blip=True),
        **_word_head_shapes("text_decoder.cls.predictions", words),
    }
    text = {**SIZES, "vocab_size": words, "encoder_hidden_size": WIDTH, "max_position_embeddings": POSITIONS}
    vision = {**SIZES, "image_size": IMAGE_SIZE, "patch_size": PATCH_SIZE}
    config = {"model_type": "blip", "text_config": text, "vision_config": vision}
    return _write_checkpoint(folder, shapes, config, "text_decoder.")


def write_tiny_bert(folder):
    words = len(VOCABULARY)
    shapes = {
        **_bert_shapes("bert", words, blip=False),
        **_layer("bert.pooler.dense", WIDTH, WIDTH),
        **_word_head_shapes("cls.predictions", words),
        **_layer("cls.seq_relationship", 2, WIDTH),
    }
    return _write_checkpoint(folder, shapes, {"model_type": "bert", **SIZES, "vocab_size": words}, "")


def _write_checkpoint(folder, shapes, config, head_owner):
    """Weights are drawn wider than at initialisation, so that every input matters to the output."""
    generator, tensors = torch.Generator().manual_seed(0), {}
    for name, shape in shapes.items():
        scales = "norm" in name.lower() and name.endswith("weight")
        tensors[name] = torch.randn(shape, generator=generator) * 0.15 + scales
        if name.endswith("position_embeddings.weight"):
            tensors[name.replace("_embeddings.weight", "_ids")] = torch.arange(POSITIONS)[None]
    tied = tensors[f"{head_owner}bert.embeddings.word_embeddings.weight"]
    tensors[f"{head_owner}cls.predictions.decoder.weight"] = tied.clone()
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    return folder


def _layer(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def _vit_shapes(name):
    shapes = {
        f"{name}.embeddings.class_embedding": (1, 1, WIDTH),
        f"{name}.embeddings.position_embedding": (1, (IMAGE_SIZE // PATCH_SIZE) ** 2 + 1, WIDTH),
        **_layer(f"{name}.embeddings.patch_embedding", WIDTH, 3, PATCH_SIZE, PATCH_SIZE),
    }
    for layer in (f"{name}.encoder.layers.{number}" for number in range(LAYERS)):
        shapes |= _layer(f"{layer}.self_attn.qkv", 3 * WIDTH, WIDTH)
        shapes |= _layer(f"{layer}.self_attn.projection", WIDTH, WIDTH)
        shapes |= _layer(f"{layer}.layer_norm1", WIDTH)
        shapes |= _layer(f"{layer}.mlp.fc1", HIDDEN, WIDTH)
        shapes |= _layer(f"{layer}.mlp.fc2", WIDTH, HIDDEN)
        shapes |= _layer(f"{layer}.layer_norm2", WIDTH)
    return shapes | _layer(f"{name}.post_layernorm", WIDTH)


def _bert_shapes(name, words, *, blip):
    """BLIP's has cross-attention, and no segments."""
    tables = {"word": words, "position": POSITIONS} | ({} if blip else {"token_type": 2})
    shapes = {f"{name}.embeddings.{table}_embeddings.weight": (rows, WIDTH) for table, rows in tables.items()}
    shapes |= _layer(f"{name}.embeddings.LayerNorm", WIDTH)
    for layer in (f"{name}.encoder.layer.{number}" for number in range(LAYERS)):
        for attention in ("attention", "crossattention") if blip else ("attention",):
            for part in ("self.query", "self.key", "self.value", "output.dense"):
                shapes |= _layer(f"{layer}.{attention}.{part}", WIDTH, WIDTH)
            shapes |= _layer(f"{layer}.{attention}.output.LayerNorm", WIDTH)
        shapes |= _layer(f"{layer}.intermediate.dense", HIDDEN, WIDTH)
        shapes |= _layer(f"{layer}.output.dense", WIDTH, HIDDEN)
        shapes |= _layer(f"{layer}.output.LayerNorm", WIDTH)
    return shapes


def _word_head_shapes(name, words):
    return {
        f"{name}.bias": (words,),
        **_layer(f"{name}.transform.dense", WIDTH, WIDTH),
        **_layer(f"{name}.transform.LayerNorm", WIDTH),
    }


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
