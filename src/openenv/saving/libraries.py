"""How the native classes of MuJoCo, PyTorch and pygame are saved, by their libraries' own calls."""

from __future__ import annotations

import importlib
import zlib
from typing import Any

import numpy as np

from .errors import Refused, Unsaved
from .kinds import NATIVES, Native

#: A larger array of a model is a mesh or a texture.
_MOST_NUMBERS = 2**16
#: Whole numbers that tasks switch. The rest index other arrays, so no checkpoint may set them.
_SWITCHES = ("_contype", "_conaffinity", "_group", "_limited", "_active0")
_OPTION_SWITCHES = ("disableflags", "iterations", "ls_iterations")


def _arrays(struct: Any) -> dict[str, Any]:
    found = {name: getattr(struct, name, None) for name in dir(struct) if name[0] != "_"}
    return {name: one for name, one in found.items() if type(one) is np.ndarray and one.size}


class _Model:
    """A task may change masses, sizes and colours, when it is built or at a reset."""

    def __init__(self, model: Any) -> None:
        self.buffers, self._options = _arrays(model), model.opt
        self._numbers, self._fixed = list(_arrays(model.opt).values()), []
        for name, one in self.buffers.items():
            free = one.dtype.kind == "f" or name.endswith(_SWITCHES)
            if free and one.size <= _MOST_NUMBERS:
                self._numbers.append(one)
            elif not name.endswith("pathadr"):
                self._fixed.append(one)
        self._names = [n for n in dir(model.opt) if type(getattr(model.opt, n)) is float]
        self._names += [name for name in _OPTION_SWITCHES if hasattr(model.opt, name)]
        self._built = self._checksum()

    def _checksum(self) -> int:
        options = [n for n in dir(self._options) if type(getattr(self._options, n)) is int]
        total = zlib.crc32(
            repr([getattr(self._options, n) for n in options if n not in self._names]).encode()
        )
        for one in self._fixed:
            total = zlib.crc32(np.ascontiguousarray(one).data, total)
        return total

    def save(self) -> list[Any]:
        if self._checksum() != self._built:
            raise Unsaved("is a MuJoCo model whose structure, meshes or textures have changed")
        numbers = np.concatenate([one.ravel() for one in self._numbers]).astype(float)
        return [self._built, numbers, *(getattr(self._options, name) for name in self._names)]

    def load(self, built: int, numbers: Any, *options: Any) -> None:
        if built != self._built or numbers.shape != (sum(one.size for one in self._numbers),):
            raise Refused("it is of another MuJoCo model, or of another version of MuJoCo")
        at = 0
        for one in self._numbers:
            if one.flags.writeable:
                one.flat = numbers[at : at + one.size]
            at += one.size
        for name, value in zip(self._names, options):
            setattr(self._options, name, value)


class _Data:
    """``mj_getState`` would leave out the positions and contacts that tasks read before a step."""

    def __init__(self, data: Any) -> None:
        self._data, self.buffers = data, _arrays(data)
        self._mujoco = importlib.import_module("mujoco")
        self._prefix = b""

    def _model_bytes(self) -> bytes:
        """MuJoCo writes a version and the model first. A checkpoint never supplies those."""
        if not self._prefix:
            whole, model = self._data.__getstate__(), self._data.model.__getstate__()
            if not hasattr(self._mujoco, "mj_copyData") or model not in whole:
                raise Unsaved("is of a version of MuJoCo that cannot copy its data")
            self._prefix = whole[: whole.index(model) + len(model)]
        return self._prefix

    def save(self) -> list[Any]:
        return [np.frombuffer(self._data.__getstate__()[len(self._model_bytes()) :], np.uint8)]

    def load(self, state: Any) -> None:
        cls: Any = type(self._data)
        read = cls.__new__(cls)
        read.__setstate__(self._model_bytes() + state.tobytes())
        self._mujoco.mj_copyData(self._data, self._data.model, read)


def _library(name: str) -> Any:
    return importlib.import_module(name)


def _save_tensor(tensor: Any) -> list[Any]:
    if tensor.grad_fn is not None or tensor._base is not None or tensor.is_sparse:
        raise Unsaved("is a tensor that is sparse, a view, or part of a graph of gradients")
    raw = tensor.detach().cpu().contiguous().reshape(-1).view(_library("torch").uint8).numpy()
    form = [tensor.dtype, tuple(tensor.shape), str(tensor.device), tensor.requires_grad]
    return [raw.tobytes(), *form, type(tensor).__name__ == "Parameter", tensor.grad]


def _build_tensor(raw: bytes, dtype: Any, shape: Any, device: str, *rest: Any) -> Any:
    torch, (learns, is_parameter, grad) = _library("torch"), rest
    flat = torch.from_numpy(np.frombuffer(raw, np.uint8).copy())
    tensor = flat.view(dtype).reshape(shape).to(device).clone() if raw else torch.empty(shape)
    tensor = tensor.to(dtype)
    tensor = torch.nn.Parameter(tensor, learns) if is_parameter else tensor.requires_grad_(learns)
    tensor.grad = grad
    return tensor


def _load_tensor(tensor: Any, *saved: Any) -> None:
    built = _build_tensor(*saved)
    tensor.data, tensor.grad = built.data, built.grad


def _load_torch_generator(generator: Any, device: str, state: bytes) -> Any:
    return generator.set_state(_library("torch").from_numpy(np.frombuffer(state, np.uint8).copy()))


def _torch_dtype(name: str) -> Any:
    torch = _library("torch")
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise Refused("it names no dtype")
    return dtype


def _save_surface(surface: Any) -> list[Any]:
    if surface.get_parent() is not None or surface.get_bitsize() <= 8:
        raise Unsaved("is a part of another surface, or has a palette")
    pixels = np.frombuffer(surface.get_buffer().raw, np.uint8)
    form = [surface.get_size(), surface.get_bitsize(), surface.get_masks()]
    return [pixels, *form, surface.get_colorkey(), surface.get_alpha()]


def _build_surface(pixels: Any, size: Any, depth: int, masks: Any, key: Any, alpha: Any) -> Any:
    pygame = _library("pygame")
    if size[0] * size[1] > pixels.size:
        raise Refused("a surface lacks pixels")
    surface = pygame.Surface(size, pygame.SRCALPHA if masks[3] else 0, depth, masks)
    surface.get_buffer().write(pixels.tobytes())
    surface.set_colorkey(key)
    if (alpha, bool(masks[3])) != (surface.get_alpha(), bool(surface.get_masks()[3])):
        surface.set_alpha(alpha)
    return surface


def _pygame_numbers(name: str) -> Native:
    return Native(list, build=lambda *numbers: getattr(_library("pygame"), name)(*numbers))


def attached(cls: Any) -> Native:
    """Return how to save through ``cls``, which takes the instance and has the two methods."""
    return Native(cls.save, cls.load, attach=cls)


NATIVES.update(
    {
        "mujoco._structs.MjModel": attached(_Model),
        "mujoco._structs.MjData": attached(_Data),
        "torch.Tensor": Native(_save_tensor, _load_tensor, _build_tensor),
        "torch._C.Generator": Native(
            lambda one: [str(one.device), one.get_state().numpy().tobytes()],
            _load_torch_generator,
            lambda at, state: _load_torch_generator(_library("torch").Generator(at), at, state),
        ),
        "torch.dtype": Native(lambda one: [str(one).rpartition(".")[2]], build=_torch_dtype),
        "torch.device": Native(lambda one: [str(one)], build=lambda n: _library("torch").device(n)),
        "pygame.surface.Surface": Native(_save_surface, build=_build_surface),
        "pygame.rect.Rect": _pygame_numbers("Rect"),
        "pygame.rect.FRect": _pygame_numbers("FRect"),
        "pygame.math.Vector2": _pygame_numbers("Vector2"),
        "pygame.math.Vector3": _pygame_numbers("Vector3"),
        "pygame.color.Color": _pygame_numbers("Color"),
    }
)
