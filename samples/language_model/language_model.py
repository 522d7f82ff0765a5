"""Learn a text's next character with an LSTM, then write more. Program.cs is the same program in C#."""

import gzip
import io
import sys
import zlib
from pathlib import Path

import numpy as np

from cntk_bridge import (
    ArrayMinibatchSource,
    Axis,
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Function,
    Parameter,
    Trainer,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)

USAGE = "usage: language_model [CORPUS [STEPS]]"
SPEECHES = str(Path(__file__).resolve().parents[1] / "glove" / "state-of-the-union.txt.gz")
UNITS = 128
PIECE_LENGTH = 2000  # the state is carried this far
TRUNCATION_LENGTH = 50  # and gradients this far
LANES = 32
TEMPERATURE = 0.6  # below 1, it prefers the likelier characters
PROMPT_LENGTH = 40
GENERATED_LENGTH = 400
device = DeviceDescriptor.UseDefaultDevice()


def main(args: list[str]) -> None:
    corpus, steps = [*args, *[SPEECHES, "3000"][len(args) :]][:2]
    if len(args) > 2 or not steps.isdecimal() or int(steps) < 1:
        raise ValueError(USAGE)
    characters = read_text(corpus)
    if len(characters) <= TRUNCATION_LENGTH:
        raise ValueError(f"{corpus} needs more than {TRUNCATION_LENGTH} characters")
    alphabet = np.unique(characters)
    text = np.searchsorted(alphabet, characters)
    print(f"{len(text)} characters of {len(alphabet)} kinds; training on {device.AsString()}")

    character = Variable.InputVariable([len(alphabet)], DataType.Float, "character", isSparse=True)
    model = linear(lstm(character).Output, len(alphabet))
    train(model, text, int(steps))
    written = generate(model, text[:PROMPT_LENGTH].tolist())
    print(f"\n{''.join(chr(alphabet[index]) for index in written)}")


def linear(x: Variable, outputs: int) -> Function:
    weights = Parameter([outputs, x.Shape[0]], DataType.Float, CNTKLib.GlorotUniformInitializer(), device)
    return CNTKLib.Plus(CNTKLib.Times(weights, x), Parameter([outputs], DataType.Float, 0.0, device))


def lstm(x: Variable) -> Function:
    # Placeholders stand for the previous step's state until the cell exists.
    last_h = Variable.PlaceholderVariable([UNITS], x.DynamicAxes)
    last_c = Variable.PlaceholderVariable([UNITS], x.DynamicAxes)
    gates = CNTKLib.Plus(linear(x, 4 * UNITS), linear(last_h, 4 * UNITS))

    def gate(number: int) -> Function:
        return CNTKLib.Slice(gates, [Axis(0)], [number * UNITS], [(number + 1) * UNITS])

    kept = CNTKLib.ElementTimes(CNTKLib.Sigmoid(gate(0)), last_c)
    added = CNTKLib.ElementTimes(CNTKLib.Sigmoid(gate(1)), CNTKLib.Tanh(gate(2)))
    c = CNTKLib.Plus(kept, added)
    h = CNTKLib.ElementTimes(CNTKLib.Sigmoid(gate(3)), CNTKLib.Tanh(c))
    return h.ReplacePlaceholders({last_h: CNTKLib.PastValue(h), last_c: CNTKLib.PastValue(c)})


def train(model: Function, text: np.ndarray, steps: int) -> None:
    character, kinds = model.Arguments[0], model.Output.Shape[0]
    following = Variable.InputVariable([kinds], DataType.Float, "following", isSparse=True)
    loss = CNTKLib.CrossEntropyWithSoftmax(model, following)
    rate, momentum = TrainingParameterScheduleDouble(0.01, 1), TrainingParameterScheduleDouble(0.9)
    learner = CNTKLib.AdamLearner(model.Parameters(), rate, momentum)
    trainer = Trainer.CreateTrainer(model, loss, loss, [learner])

    def pieces(indices: np.ndarray) -> Value:
        sequences = np.split(indices, range(PIECE_LENGTH, len(indices), PIECE_LENGTH))
        return Value.CreateBatchOfSequences(kinds, sequences, DeviceDescriptor.CPUDevice)

    # Each lane of a minibatch resumes its piece where the minibatch before cut it.
    streams = {"character": pieces(text[:-1]), "following": pieces(text[1:])}
    source = ArrayMinibatchSource(streams, truncationLength=TRUNCATION_LENGTH)
    inputs, targets = source.StreamInfo("character"), source.StreamInfo("following")
    for step in range(1, steps + 1):
        minibatch = source.GetNextMinibatch(LANES * TRUNCATION_LENGTH, device)
        trainer.TrainMinibatch({character: minibatch[inputs], following: minibatch[targets]}, device)
        if step == 1 or step % 250 == 0 or step == steps:
            print(f"Step {step}: loss {trainer.PreviousMinibatchLossAverage():.4f}")


def generate(model: Function, prompt: list[int]) -> list[int]:
    # The largest score after adding Gumbel noise is a draw from the softmax.
    character, kinds = model.Arguments[0], model.Output.Shape[0]
    noise = CNTKLib.GumbelRandomLike(model, 0, TEMPERATURE, 1)
    choice = CNTKLib.Argmax(CNTKLib.Plus(model, noise), Axis(0))
    written, fresh = list(prompt), prompt
    for step in range(GENERATED_LENGTH):
        # Only the first call starts a sequence. The others continue from its state.
        outputs: dict[Variable, Value | None] = {choice.Output: None}
        choice.Evaluate({character: Value.CreateSequence(kinds, fresh, step == 0, device)}, outputs, device)
        chosen = outputs[choice.Output]
        assert chosen is not None
        fresh = [int(chosen.GetDenseData(choice.Output)[0][-1])]
        written.append(fresh[0])
    return written


def read_text(path: str) -> np.ndarray:
    """Return the code points of a UTF-8 file, plain or .gz."""
    try:
        with (gzip.open if path.endswith(".gz") else open)(
            path, "rt", encoding="utf-8-sig", newline=""
        ) as file:
            return np.frombuffer(file.read().encode("utf-32-le"), np.int32)
    except (EOFError, UnicodeDecodeError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not UTF-8 text, plain or .gz") from error


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack the corpus's letters
    try:
        main(sys.argv[1:])
    except (OSError, RuntimeError, ValueError) as failure:
        sys.exit(f"language_model: {failure}")
