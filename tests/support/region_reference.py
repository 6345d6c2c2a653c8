"""UNITER and Oscar+ checkpoints with random weights, and their forward passes written out plainly."""

import torch
import torch.nn.functional as F

WIDTH, HEADS, LAYERS, FEATURES = 128, 2, 2, 2048


class Weights(dict):
    """Tensors by their names in the released checkpoints."""

    def __init__(self):
        super().__init__()
        self._generator = torch.Generator().manual_seed(0)

    def add(self, name, *shape, mean=0.0):
        # UNITER's files are in half precision.
        self[name] = (torch.randn(shape, generator=self._generator) * 0.08 + mean).half().float()

    def add_linear(self, name, inputs=WIDTH, outputs=WIDTH):
        self.add(f"{name}.weight", outputs, inputs)
        self.add(f"{name}.bias", outputs)

    def add_norm(self, name, width=WIDTH):
        self.add(f"{name}.weight", width, mean=1.0)
        self.add(f"{name}.bias", width)

    def linear(self, name, x):
        return x @ self[f"{name}.weight"].T + self[f"{name}.bias"]

    def norm(self, name, x):
        return F.layer_norm(x, [WIDTH], self[f"{name}.weight"], self[f"{name}.bias"], 1e-12)


def _bert(prefix, words):
    weights = Weights()
    for table, rows in (("word", words), ("position", 512), ("token_type", 2)):
        weights.add(f"{prefix}.embeddings.{table}_embeddings.weight", rows, WIDTH)
    weights.add_norm(f"{prefix}.embeddings.LayerNorm")
    weights.add_linear(f"{prefix}.pooler.dense")
    for layer in (f"{prefix}.encoder.layer.{number}" for number in range(LAYERS)):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            weights.add_linear(f"{layer}.attention.{part}")
        weights.add_norm(f"{layer}.attention.output.LayerNorm")
        weights.add_linear(f"{layer}.intermediate.dense", WIDTH, 64)
        weights.add_linear(f"{layer}.output.dense", 64, WIDTH)
        weights.add_norm(f"{layer}.output.LayerNorm")
    weights.add_linear("cls.predictions.transform.dense")
    weights.add_norm("cls.predictions.transform.LayerNorm")
    weights.add("cls.predictions.bias", words)
    weights["cls.predictions.decoder.weight"] = weights[f"{prefix}.embeddings.word_embeddings.weight"]
    return weights


def oscar_weights(words, *, region_norm):
    weights = _bert("bert", words)
    weights.add_linear("bert.img_embedding", FEATURES + 6)
    if region_norm:
        weights.add_norm("bert.LayerNorm")
    weights.add_linear("cls.seq_relationship", outputs=3)
    return weights


def uniter_weights(words):
    weights = _bert("uniter", words)
    weights.add_linear("uniter.img_embeddings.img_linear", FEATURES)
    weights.add_linear("uniter.img_embeddings.pos_linear", 7)
    for name in ("img_layer_norm", "pos_layer_norm", "LayerNorm"):
        weights.add_norm(f"uniter.img_embeddings.{name}")
    weights.add("uniter.img_embeddings.mask_embedding.weight", 2, FEATURES)
    weights.add("feat_regress.bias", FEATURES)
    weights.add_linear("region_classifier.net.0")
    weights.add_linear("itm_output", outputs=2)
    return weights


def _text(weights, prefix, ids, segments):
    rows = {"word": list(ids), "position": list(range(len(ids))), "token_type": list(segments)}
    x = sum(weights[f"{prefix}.embeddings.{table}_embeddings.weight"][index] for table, index in rows.items())
    return weights.norm(f"{prefix}.embeddings.LayerNorm", x)


def _encoder(weights, prefix, x, mask=0):
    for layer in (f"{prefix}.encoder.layer.{number}" for number in range(LAYERS)):
        query, key, value = (
            weights.linear(f"{layer}.attention.self.{part}", x).view(len(x), HEADS, -1).transpose(0, 1)
            for part in ("query", "key", "value")
        )
        attention = (query @ key.transpose(1, 2) / (WIDTH / HEADS) ** 0.5 + mask).softmax(-1)
        read = weights.linear(
            f"{layer}.attention.output.dense", (attention @ value).transpose(0, 1).flatten(1)
        )
        x = weights.norm(f"{layer}.attention.output.LayerNorm", x + read)
        hidden = F.gelu(weights.linear(f"{layer}.intermediate.dense", x))
        x = weights.norm(f"{layer}.output.LayerNorm", x + weights.linear(f"{layer}.output.dense", hidden))
    return x


def oscar_states(weights, ids, segments, visual):
    """Text padded to 128 tokens, then the first 50 regions, padded too; padding is masked."""
    boxes = torch.tensor([[x1, y1, x2, y2, x2 - x1, y2 - y1] for x1, y1, x2, y2 in visual.boxes.tolist()])
    rows = torch.cat([visual.features, boxes], 1)[:50]
    regions = weights.linear("bert.img_embedding", F.pad(rows, (0, 0, 0, 50 - len(rows))))
    if "bert.LayerNorm.weight" in weights:
        regions = weights.norm("bert.LayerNorm", regions)
    padding = [0] * (128 - len(ids))
    text = _text(weights, "bert", [*ids, *padding], [*segments, *padding])
    real = torch.cat([torch.arange(128) < len(ids), torch.arange(50) < len(rows)])
    return _encoder(weights, "bert", torch.cat([text, regions]), ~real * -10000.0)[: len(ids)]


def uniter_states(weights, ids, visual):
    corners, part = visual.boxes.tolist(), "uniter.img_embeddings"
    boxes = torch.tensor([[a, b, c, d, c - a, d - b, (c - a) * (d - b)] for a, b, c, d in corners])
    looks = weights.norm(f"{part}.img_layer_norm", weights.linear(f"{part}.img_linear", visual.features))
    places = weights.norm(f"{part}.pos_layer_norm", weights.linear(f"{part}.pos_linear", boxes))
    segment = weights["uniter.embeddings.token_type_embeddings.weight"][1]
    regions = weights.norm(f"{part}.LayerNorm", looks + places + segment)
    text = _text(weights, "uniter", ids, [0] * len(ids))
    return _encoder(weights, "uniter", torch.cat([text, regions]))[: len(ids)]


def mlm_logits(weights, states):
    hidden = F.gelu(weights.linear("cls.predictions.transform.dense", states))
    hidden = weights.norm("cls.predictions.transform.LayerNorm", hidden)
    return hidden @ weights["cls.predictions.decoder.weight"].T + weights["cls.predictions.bias"]
