"""An accelerator for machines without one: tensors that claim the meta device, and compute on the CPU.

It refuses what CUDA or MPS would (mixed devices, float64), and notes where the host would wait for it.
"""

import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import lavis_hybridprompt

STAND_IN = torch.device("meta")
_PACKAGE = str(Path(lavis_hybridprompt.__file__).parent)
_SIZED_BY_VALUES = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "bincount"}


@dataclass
class Usage:
    syncs: list[str] = field(default_factory=list)
    """The line of the package that caused each."""
    attention_shapes: set[tuple[int, int]] = field(default_factory=set)
    """Lengths of queries and keys."""
    values_to_host: int = 0

    def clear(self):
        self.syncs, self.attention_shapes, self.values_to_host = [], set(), 0

    def sync(self):
        ours = [frame for frame in traceback.extract_stack() if frame.filename.startswith(_PACKAGE)]
        self.syncs.append(f"{Path(ours[-1].filename).name}:{ours[-1].lineno}" if ours else "the test")


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        assert values.dtype != torch.float64, "MPS has no float64"
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=STAND_IN, **layout)
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("used outside `stand_in`")


class _Kernels(TorchDispatchMode):
    def __init__(self, usage):
        super().__init__()
        self.usage = usage

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, dict(kwargs or {})
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        local = [t for t in tensors if not isinstance(t, Remote)]
        was_remote = len(local) < len(tensors)
        is_remote = was_remote if kwargs.get("device") is None else kwargs["device"] == STAND_IN
        if not (was_remote or is_remote):
            return func(*args, **kwargs)
        if name == "_to_copy":
            if was_remote != is_remote and not (is_remote and kwargs.get("non_blocking")):
                self.usage.sync()
            self.usage.values_to_host += 0 if is_remote else args[0].numel()
        elif name in ("index", "index_put_", "index_put", "copy_") and isinstance(args[0], Remote):
            if any(t.ndim for t in local) or any(t.dtype == torch.bool for t in tensors[1:]):
                self.usage.sync()
        elif name in _SIZED_BY_VALUES:
            self.usage.sync()
        else:
            assert not (was_remote and any(t.ndim for t in local)), f"{name} mixes devices"
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        held_args, kwargs = tree_map_only(Remote, lambda t: t.held, (args, kwargs))
        result = func(*held_args, **kwargs)
        if isinstance(result, torch.Tensor) and name.endswith("_") and result is held_args[0]:
            return args[0]
        return tree_map_only(torch.Tensor, Remote, result) if is_remote else result


class _Calls(TorchFunctionMode):
    """What never reaches a kernel."""

    def __init__(self, usage):
        super().__init__()
        self.usage = usage

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == STAND_IN:
            return func(*args, **kwargs | {"device": None}).to(STAND_IN)
        if args and isinstance(args[0], Remote):
            if func is torch.Tensor.tolist:
                return args[0].cpu().tolist()
            if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
                parts = args[1] if isinstance(args[1], tuple) else (args[1],)
                index = tuple(torch.tensor(part) if isinstance(part, list) else part for part in parts)
                values = [torch.as_tensor(value) for value in args[2:]]
                return func(args[0], index, *values)
            if func is torch.nn.functional.scaled_dot_product_attention:
                self.usage.attention_shapes.add((args[0].shape[-2], args[1].shape[-2]))
        return func(*args, **kwargs)


@contextmanager
def stand_in():
    """Inside, `STAND_IN` is a working device."""
    usage = Usage()
    with _Kernels(usage), _Calls(usage):
        yield usage
