"""Networks as safetensors files that carry their architecture and a format version. No pickle is involved."""

import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.settings import Section
from napari_mcmr.io.files.drafts import whole_file
from napari_mcmr.io.locations import find_weights

WEIGHTS_VERSION = 1

Network = TypeVar("Network", bound=nn.Module)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], **notes: Any) -> None:
    metadata = {name: json.dumps(note) for name, note in {"format_version": WEIGHTS_VERSION, **notes}.items()}
    with whole_file(path) as draft:
        draft.write_bytes(
            save({name: t.detach().cpu().contiguous() for name, t in tensors.items()}, metadata)
        )


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"The weights file {path} does not exist.")
    try:
        with torch.device("cpu"), safe_open(path, "pt") as file:
            notes = {name: json.loads(note) for name, note in (file.metadata() or {}).items()}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, ValueError):
        raise InputError(f"{path.name} is not a safetensors file from mcmr train, or is damaged.") from None
    if (version := notes.get("format_version")) != WEIGHTS_VERSION:
        raise InputError(
            f"{path.name} has format version {version!r}; this napari-mcmr reads {WEIGHTS_VERSION}."
        )
    return tensors, notes


def save_network(path: Path, network: Any) -> None:
    """`network` has a `name` and a `shape`."""
    write_tensors(path, network.state_dict(), network=network.name, shape=network.shape.model_dump())


def load_network(
    build: Callable[[Any], Network], shape: type[Section], name: str, path: str | None, device: torch.device
) -> Network:
    """The network in a file, or the one that comes with the package, ready to predict."""
    file = Path(find_weights(path) or str(files("napari_mcmr") / "weights" / f"{name}.safetensors"))
    return _load(build, shape, name, file, file.exists() and file.stat().st_mtime_ns, device)


@lru_cache(2)
def _load(
    build: Any, shape: type[Section], name: str, path: Path, _version: int, device: torch.device
) -> Any:
    tensors, notes = read_tensors(path)
    if notes.get("network") != name or not isinstance(notes.get("shape"), dict):
        raise InputError(f"{path.name} does not hold the weights of a {name} network.")
    with torch.device("meta"):  # a file's claims take no memory, and draw no random numbers
        network = build(shape().replace(**notes["shape"]))
    try:
        network.load_state_dict(tensors, assign=True)
    except RuntimeError:
        raise InputError(f"The weights in {path.name} do not fit the architecture that it states.") from None
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path.name} holds weights that are NaN or infinite.")
    return network.to(device, torch.float32).eval().requires_grad_(False)
