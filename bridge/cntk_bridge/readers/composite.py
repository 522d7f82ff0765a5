"""Opens the files that a MinibatchSourceConfig describes."""

from __future__ import annotations

from collections.abc import Callable

from cntk_bridge.readers.cbf import settings as cbf
from cntk_bridge.readers.chunks import Deserializer, ErrorBudget, JoinedDeserializer
from cntk_bridge.readers.config import MinibatchSourceConfig
from cntk_bridge.readers.ctf import settings as ctf
from cntk_bridge.readers.datasets import data_set
from cntk_bridge.readers.images import settings as images
from cntk_bridge.readers.settings import Settings
from cntk_bridge.readers.shuffle import Randomization
from cntk_bridge.readers.window import DataSet
from cntk_bridge.values.arguments import whole_number
from cntk_bridge.values.dictionary.types import plain

# What opens each "type" of deserializer dictionary.
_OPENERS: dict[str, Callable[[Settings, ErrorBudget], Deserializer]] = {
    ctf.TYPE: ctf.open_text,
    cbf.TYPE: cbf.open_binary,
    images.MAP_TYPE: images.open_images,
    images.BASE64_TYPE: images.open_images,
}
# These only tune CNTK's logging and caching, or give way to the MinibatchSourceConfig.
_IGNORED_KEYS = (
    "module",
    "traceLevel",
    "verbosity",
    "cacheIndex",
    "keepDataInMemory",
    "frameMode",
    "randomize",
    "randomizationWindow",
    "sampleBasedRandomizationWindow",
)


def open_files(config: MinibatchSourceConfig) -> DataSet:
    """The data set of a configuration's deserializers."""
    chunks = whole_number("randomizationWindowInChunks", config.randomizationWindowInChunks, 0)
    samples = whole_number("randomizationWindowInSamples", config.randomizationWindowInSamples, 0)
    seed = whole_number("randomizationSeed", config.randomizationSeed, 0)
    if chunks and samples:
        raise ValueError("Set randomizationWindowInChunks to 0 to use randomizationWindowInSamples.")
    if config.isFrameModeEnabled and config.truncationLength:
        raise ValueError("Frame mode and truncationLength cannot be used together.")
    errors = ErrorBudget(whole_number("maxErrors", config.maxErrors, 0))
    files = [_open(settings, errors) for settings in config.deserializers]
    if not files:
        raise ValueError("A MinibatchSourceConfig needs at least one deserializer.")
    file = files[0] if len(files) == 1 else JoinedDeserializer(files)
    return data_set(file, Randomization(seed, chunks, samples), config.isFrameModeEnabled)


def _open(dictionary: object, errors: ErrorBudget) -> Deserializer:
    kind = str(plain(dictionary.get("type"))) if isinstance(dictionary, dict) else ""
    if kind not in _OPENERS:
        raise ValueError(
            f"Expected a deserializer, such as CNTKLib.CTFDeserializer returns, not {dictionary!r}."
        )
    settings = Settings(dictionary, f"the {kind}")
    file = _OPENERS[kind](settings, errors)
    settings.ignore("type", *_IGNORED_KEYS)
    settings.ignore_if("precision", "float")  # CNTK's MinibatchSource overrides any other
    settings.warn_of_unread()
    return file
