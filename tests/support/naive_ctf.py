"""A slow and plain reading of CTF, and random texts to compare it on."""

import re
from contextlib import suppress
from fractions import Fraction

import numpy as np

NUMBER = re.compile(rb"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
ODD_NUMBERS = [
    "-0", "+3", "4.", ".5", "1E2", "1e+009", "0e999", "1e-999", "16777217", "8388608.5", "1e-45",
    "7.0064923216e-46",
    "3.4028235e38", "3.40282356779733661637539395458142568447e38", "1.00000005960464477539062500000001",
    "1.000000059604644775390625", "0.000000000000000000000000000001234", "123456789012345678901234567890",
    "000000000000000000000007", "99999999", "100000000",
]  # fmt: skip
GAP = rb"[\0- \x80-\xff]*+"
NOISE = [*(bytes([x]) for x in b" \t\r\n|#:,.-+e09ab\0\xff"), b"|a", b"|b", b"1e39", b"nan", b"9" * 20]


def nearest_float32(token):
    if not NUMBER.fullmatch(token):
        raise ValueError(token)
    with np.errstate(over="ignore"):
        guess = np.float32(min(abs(float(token)), 3.4028234e38))
        around = [guess, np.nextafter(guess, np.float32(0)), np.nextafter(guess, np.float32(np.inf))]
    if not 1e-60 < abs(float(token)) < 1e60:
        best = guess if guess < 1 else np.inf
    else:
        exact = abs(Fraction(token.decode()))
        best = min(around, key=lambda x: (abs(Fraction(min(float(x), 2**128)) - exact), x.view(np.int32) % 2))
    return -best if token.startswith(b"-") else best


def sample(text, dimension, sparse):
    row = np.zeros(dimension)
    text = re.sub(GAP + rb"\Z", b"", text)
    tokens = [x for x in re.split(rb"[ \t]+" if sparse else rb"[ \t]+|(?<=[\d.])(?=[+-])", text) if x]
    for place, token in enumerate(tokens):
        index, _, number = token.partition(b":") if sparse else (b"%d" % place, b"", token)
        if not index.isdigit() or int(index) >= dimension:
            raise ValueError(token)
        with np.errstate(invalid="ignore"):
            row[int(index)] += nearest_float32(number)
    return row


def read(text, fields, use_ids):
    """For each sequence, whether it is well formed, and each field's well-formed samples."""
    sequences = []
    key = None
    fresh = True  # whether the next line with data begins a sequence
    for line in re.split(rb"[\r\n]", text):
        head, *parts = line.split(b"|")
        digits, rest = re.fullmatch(GAP + rb"(\d*)" + GAP + rb"(.*)", head, re.DOTALL).groups()
        new_key = int(digits) % 2**64 if digits else key
        fresh = fresh or not use_ids or new_key != key
        key = new_key
        parts = [re.fullmatch(rb"([^ \t]*)(.*)", x, re.DOTALL).groups() for x in parts if x[:1] != b"#"]
        bad_start = bool(rest) or len(digits.lstrip(b"0")) > 20
        if parts or bad_start:
            if fresh:
                sequences.append([])
            sequences[-1].append((bad_start, parts))
            fresh = False
    return [sequence(lines, fields) for lines in sequences]


def sequence(lines, fields):
    aliases = [field.alias.encode() for field in fields]
    parts = [part for _, own in lines for part in own]
    well_formed = not any(bad for bad, _ in lines) and all(name for name, _ in parts)
    # A field can have no more samples than there are lines with a known field.
    room = sum(any(name in aliases for name, _ in own) for _, own in lines)
    found = []
    for alias, field in zip(aliases, fields, strict=True):
        texts = [text for name, text in parts if name == alias]
        found.append([])
        for text in texts:
            with suppress(ValueError):
                found[-1].append(sample(text, field.dimension, field.sparse))
        well_formed &= 0 < len(found[-1]) == len(texts) <= room
    return well_formed, found


def random_text(random, fields):
    """Lines of every accepted kind, with a few bytes spoilt."""

    def number():
        real = random.gauss(0, 1) * 10 ** random.randint(-42, 36)
        forms = [random.choice(ODD_NUMBERS), repr(real), f"{real:.6g}", f"{random.random():.3f}"]
        if random.random() < share_of_reals:
            return random.choice(forms)
        return str(random.randrange(10 ** random.randint(1, 10)))

    def entry(dimension, sparse):
        index = random.randrange(dimension)
        return f"{index}:{number()}" if sparse else number()

    share_of_reals = random.choice([0, 0.1, 0.9])
    lines = []
    for _ in range(random.randint(0, 8)):
        parts = ["|# note", "|other x"][: random.randint(0, 2)]
        for alias, dimension, sparse, _ in fields:
            count = random.choice([dimension, random.randint(0, dimension)])
            values = [entry(dimension, sparse) for _ in range(count)]
            separator = random.choice([" ", "\t", "  "])
            if random.random() < 0.9:
                parts.append(separator.join([f"|{alias}", *values]))
        random.shuffle(parts)
        lines.append(random.choice(["", "1 ", "1", "20\t"]) + random.choice(["", " "]).join(parts))
    text = bytearray(random.choice(["\n", "\r\n", "\n\n"]).join(lines).encode())
    for _ in range(random.choice([0, 0, 1, 5])):
        at = random.randint(0, len(text))
        text[at : at + random.randint(0, 2)] = random.choice(NOISE)
    return bytes(text)
