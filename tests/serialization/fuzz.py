"""Loads and runs mutated models: python -m tests.serialization.fuzz FIRST_SEED COUNT [MODEL...]

Prints how many were refused and how many ran. Anything but a clear refusal ends it with an error.
"""

import faulthandler
import math
import random
import re
import sys
from pathlib import Path

import cntk_bridge
from cntk_bridge import Axis, CNTKLib, DeviceDescriptor, Function, NDShape, SizeT
from cntk_bridge.files import LEGACY_MARK
from cntk_bridge.values.dictionary import codec
from cntk_bridge.values.dictionary.types import value_type
from tests.support.graphs import outputs_of
from tests.support.legacy_files import acoustic_model, image_classifier, sequence_classifier
from tests.support.networks import convolutional, mlp

CPU = DeviceDescriptor.CPUDevice
SIZES = [0, 1, 2, 3, 7, 10**4, 2**31 - 1, 2**32, 2**62]


def slots(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if type(holder[key]) is list or isinstance(holder[key], dict):
            yield from slots(holder[key])


def similar(value, others, rng):
    """Another value of the same type, which gets past the checks of types."""
    match value:
        case bool():
            return not value
        case SizeT():
            return SizeT(rng.choice([*SIZES, 2**64 - 1, rng.randrange(98)]))
        case int():
            return rng.choice([-(2**31), -2, -1, 0, 1, 5, 2**31 - 1])
        case float():
            return rng.choice([0.0, -1.0, 1.0, 1e300, math.inf, math.nan])
        case NDShape():
            kept = [
                n if rng.random() < 0.6 and n != -2 else rng.choice([*SIZES, -1, -3]) for n in (*value, 1)
            ]
            return NDShape(kept[: len(value) + rng.choice([-1, 0, 0, 0, 1])])
        case Axis():
            return rng.choice(
                [Axis(-9), Axis(0), Axis(2), Axis(99), Axis("x"), Axis.AllAxes(), Axis.EndStaticAxis()]
            )
        case list():
            return rng.choice([[], value[1:], value + value[-1:], value[::-1]])
    return rng.choice([x for x in others if value_type(x) == value_type(value)])


def legacy_originals():
    networks = image_classifier(2), image_classifier(31), acoustic_model(1), acoustic_model(27)
    return [x.file() for x in (*networks, sequence_classifier(11))]


def mutated_legacy(data, rng):
    """Most bytes are text, and a change there is soon noticed. So this aims at numbers and whole names."""
    words = [*re.finditer(rb"(?:[ -~]\0)+\0\0", data)]
    changed = bytearray(data)
    for word in sorted(rng.sample(words, rng.randint(1, 2)), key=lambda x: -x.start()):
        if rng.random() < 0.3:
            changed[word.start() : word.end()] = rng.choice(words)[0]
        else:
            at, size = word.end() + rng.randrange(rng.choice([8, 32, 128])), rng.choice([1, 1, 4, 8])
            number = rng.choice([*SIZES, -1, -2, -3, rng.randrange(256)]) % 256**size
            changed[at : at + size] = number.to_bytes(size, "little")
    return bytes(changed)


def mutated(data, rng):
    if rng.random() < 0.25:
        changed = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            changed[rng.randrange(len(changed))] = rng.randrange(256)
        return bytes(changed)
    if data.startswith(LEGACY_MARK):
        return mutated_legacy(data, rng)
    model = codec.decode(data)
    everywhere = list(slots(model))
    settings = [slot for x in model["primitive_functions"] for slot in slots(x["attributes"])]
    others = [holder[key] for holder, key in everywhere]
    for _ in range(rng.randint(1, 2)):
        holder, key = rng.choice(settings if settings and rng.random() < 0.5 else everywhere)
        scalars = [x for x in others if not isinstance(x, list | dict)]
        holder[key] = (
            rng.choice(scalars) if rng.random() < 0.15 else similar(holder[key], [*scalars, {}], rng)
        )
    return codec.encode(model)[0]


def runs(data):
    try:
        model = Function.Load(data, CPU)
        # A program would have no data to give an input of another size.
        if any(x.Shape.HasUnboundDimension or abs(math.prod(x.Shape)) > 10**5 for x in model.Arguments):
            return False
        outputs_of(cntk_bridge, model, CPU)
    except (ValueError, NotImplementedError, MemoryError):
        return False
    return True


def main(first, count, *paths):
    model = mlp(cntk_bridge, CPU)
    blocks = CNTKLib.CrossEntropyWithSoftmax(CNTKLib.LeakyReLU(model, 0.1), CNTKLib.Softmax(model, Axis(0)))
    originals = [Path(x).read_bytes() for x in paths] or [
        blocks.Save(),
        convolutional(cntk_bridge, CPU).Save(),
        *legacy_originals(),
    ]
    ran = 0
    for seed in range(int(first), int(first) + int(count)):
        print(seed, end=" ", flush=True)
        faulthandler.dump_traceback_later(120, exit=True)
        rng = random.Random(seed)
        ran += runs(mutated(rng.choice(originals), rng))
    print(f"\n{int(count) - ran} {ran}")


if __name__ == "__main__":
    main(*sys.argv[1:])
