"""Which of a pretrained module's weights train."""

from torch import nn

from lavis_hybridprompt.backbones.base import Backbone
from lavis_hybridprompt.config import ModelSettings
from lavis_hybridprompt.nn.linear import Linear
from lavis_hybridprompt.nn.llama import Llama
from lavis_hybridprompt.nn.mapping import release
from lavis_hybridprompt.nn.transformer import Attention, Block, Stack, TextEmbeddings


def unfreeze(module: nn.Module) -> None:
    """Train private copies, since the loaded weights map a file and may be shared."""
    for layer in module.modules():
        for name, parameter in layer.named_parameters(recurse=False):
            setattr(layer, name, nn.Parameter(parameter.detach().clone()))
            release(parameter)


def add_adapters(stack: Stack, rank: int, *, reads_image: bool) -> None:
    for block in stack.blocks:
        layers = [block.expand, block.contract, *_projections(block.attention, keys=True)]
        if block.cross:
            # Frozen keys and values spare a backward pass over hundreds of patches.
            layers += _projections(block.cross, keys=not reads_image)
        for layer in layers:
            layer.add_adapter(rank)


def _projections(attention: Attention, *, keys: bool) -> list[Linear]:
    return [attention.query, attention.output, *((attention.key, attention.value) if keys else ())]


def tune_backbone(backbone: Backbone, settings: ModelSettings) -> None:
    for part in backbone.children():
        if settings.train_vision if part is backbone.vision else settings.tune == "all":
            unfreeze(part)
    if settings.tune == "adapters":
        add_adapters(backbone.stack, settings.adapter_rank, reads_image=True)
        if backbone.decoder:
            add_adapters(backbone.decoder.stack, settings.adapter_rank, reads_image=False)


def set_training_options(model: nn.Module, settings: ModelSettings) -> None:
    for module in model.modules():
        if isinstance(module, Stack | Llama):
            module.recompute = settings.activation_checkpointing
        elif isinstance(module, TextEmbeddings) or (isinstance(module, Block) and not module.shape.pre_norm):
            module.dropout = settings.dropout
