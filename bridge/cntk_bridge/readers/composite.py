"""Opens the files that a MinibatchSourceConfig describes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from cntk_bridge.readers.arguments import whole_number
from cntk_bridge.readers.chunks import Chunked, Deserializer, Errors, Joined
from cntk_bridge.readers.config import DEFAULT_WINDOW, MinibatchSourceConfig
from cntk_bridge.readers.ctf import settings as ctf
from cntk_bridge.readers.images import settings as images
from cntk_bridge.readers.window import DataSet, Window
from cntk_bridge.values.dictionary import copied

_OPENERS: dict[str, Callable[[Mapping[str, Any], Errors], Deserializer]] = {
    ctf.TYPE: ctf.open_text,
    images.MAP_TYPE: images.open_images,
    images.BASE64_TYPE: images.open_images,
}


def open_files(config: MinibatchSourceConfig) -> DataSet:
    """The data set of a configuration's deserializers."""
    chunks = whole_number("randomizationWindowInChunks", config.randomizationWindowInChunks, 0)
    samples = whole_number("randomizationWindowInSamples", config.randomizationWindowInSamples, 0)
    seed = whole_number("randomizationSeed", config.randomizationSeed, 0)
    if chunks and samples:
        raise ValueError("Set randomizationWindowInChunks to 0 to use randomizationWindowInSamples.")
    if config.isFrameModeEnabled and config.truncationLength:
        raise ValueError("Frame mode and truncationLength cannot be used together.")
    errors = Errors(whole_number("maxErrors", config.maxErrors, 0))
    files = [_open(settings, errors) for settings in config.deserializers]
    if not files:
        raise ValueError("A MinibatchSourceConfig needs at least one deserializer.")
    file = files[0] if len(files) == 1 else Joined(files)
    if samples:
        chunks = 1 if file.chunks == 1 else -(-samples // _samples_in_first_chunk(file))

    def check_frames(window: Window) -> None:
        for stream, column in zip(file.streams, window.columns, strict=True):
            if column.lengths is not None:
                raise ValueError(
                    f"Frame mode needs sequences of one sample, but {file.name} has one of "
                    f"{column.lengths.max()} in stream '{stream.m_name}'."
                )

    check = check_frames if config.isFrameModeEnabled else None
    return Chunked(file, chunks > 0, seed, chunks or DEFAULT_WINDOW, check)


def _open(settings: object, errors: Errors) -> Deserializer:
    described = copied(settings) if isinstance(settings, dict) else {}
    if described.get("type") not in _OPENERS:
        raise ValueError(
            f"Expected a deserializer, such as CNTKLib.CTFDeserializer returns, not {settings!r}."
        )
    return _OPENERS[described["type"]](described, errors)


def _samples_in_first_chunk(file: Deserializer) -> int:
    keys, columns = file.load([0])
    return max(Window(len(keys), columns).starts[len(keys)], 1)
