"""A tiny random SmolVLM in the released checkpoint's layout."""

import json

import tokenizers
import torch
from safetensors.torch import save_file
from tiny import IMAGE_SIZE, WORDS

WIDTH, HIDDEN, LAYERS, HEADS, KV_HEADS, PATCH, SHUFFLE = 32, 64, 2, 4, 2, 8, 2
SPECIAL = [
    *("<|im_start|>", "<global-img>"),
    *(f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)),
    *("<fake_token_around_image>", "<image>", "<end_of_utterance>"),
]


def write_tokenizer(path):
    """Each known word is one token after a space, with or without a capital."""
    steps = tokenizers.pre_tokenizers
    vocabulary, merges = sorted(steps.ByteLevel.alphabet()), []
    for word in f"{WORDS} {WORDS.title()}".split():
        for end, letter in enumerate(word):
            if (piece := f"Ġ{word[: end + 1]}") not in vocabulary:
                vocabulary.append(piece)
                merges.append((piece[:-1], letter))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({p: i for i, p in enumerate(vocabulary)}, merges))
    digits = steps.Digits(individual_digits=True)
    tokenizer.pre_tokenizer = steps.Sequence([digits, steps.ByteLevel(add_prefix_space=False)])
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    described = json.loads(tokenizer.to_str())
    described["model"]["merges"] = merges
    path.write_text(json.dumps(described))
    return tokenizer


def tensor_shapes(words):
    keys = WIDTH // HEADS * KV_HEADS
    vision = {"embeddings.patch_embedding": (WIDTH, 3, PATCH, PATCH), "post_layernorm": (WIDTH,)}
    text = {"embed_tokens": (words, WIDTH), "norm": (WIDTH,)}
    for layer in range(LAYERS):
        block = {f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in ("q", "k", "v", "out")}
        block |= {"mlp.fc1": (HIDDEN, WIDTH), "mlp.fc2": (WIDTH, HIDDEN)}
        block |= {"layer_norm1": (WIDTH,), "layer_norm2": (WIDTH,)}
        vision |= {f"encoder.layers.{layer}.{name}": shape for name, shape in block.items()}
        block = {f"self_attn.{name}_proj": (keys if name in "kv" else WIDTH, WIDTH) for name in "qkvo"}
        block |= {"mlp.gate_proj": (HIDDEN, WIDTH), "mlp.up_proj": (HIDDEN, WIDTH)}
        block |= {"mlp.down_proj": (WIDTH, HIDDEN)}
        block |= {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
        text |= {f"layers.{layer}.{name}": shape for name, shape in block.items()}
    return {
        **{f"model.vision_model.{name}.weight": shape for name, shape in vision.items()},
        **{f"model.vision_model.{name}.bias": shape[:1] for name, shape in vision.items()},
        **{f"model.text_model.{name}.weight": shape for name, shape in text.items()},
        "model.vision_model.embeddings.position_embedding.weight": ((IMAGE_SIZE // PATCH) ** 2, WIDTH),
        "model.connector.modality_projection.proj.weight": (WIDTH, WIDTH * SHUFFLE**2),
        "lm_head.weight": (words, WIDTH),
    }


def write_tiny_smolvlm(folder):
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = write_tokenizer(folder / "tokenizer.json")
    words, generator = tokenizer.get_vocab_size(), torch.Generator().manual_seed(0)
    tensors = {}
    for name, shape in tensor_shapes(words).items():
        scales = "norm" in name and name.endswith("weight")
        tensors[name] = (torch.randn(shape, generator=generator) * 0.15 + scales).bfloat16()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})

    sizes = {"hidden_size": WIDTH, "intermediate_size": HIDDEN}
    sizes |= {"num_hidden_layers": LAYERS, "num_attention_heads": HEADS}
    text = {"model_type": "llama", "vocab_size": words, "num_key_value_heads": KV_HEADS}
    config = {
        "model_type": "idefics3",
        "image_token_id": tokenizer.token_to_id("<image>"),
        "scale_factor": SHUFFLE,
        "text_config": {**sizes, **text, "rms_norm_eps": 1e-5, "rope_theta": 100000},
        "vision_config": {**sizes, "image_size": IMAGE_SIZE, "patch_size": PATCH},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder
