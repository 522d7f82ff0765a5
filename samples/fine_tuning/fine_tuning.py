"""Fine-tune a pretrained BERT model from ONNX to classify texts. Program.cs is the same program in C#."""

import re
import sys
import unicodedata
from pathlib import Path

from cntk_bridge import (
    Axis,
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Function,
    ModelFormat,
    Parameter,
    Trainer,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)

USAGE = "usage: fine_tuning MODEL_FOLDER [CLASS_FILE CLASS_FILE ...]"
TOPICS = ["computers", "education", "food", "law", "politics", "science", "sports"]
EPOCHS = 2
MINIBATCH_SIZE = 16
MOST_TOKENS = 64
LEARNING_RATE = 1e-4
OUTPUT = "classifier.onnx"
Example = tuple[list[int], int]  # a text's tokens, and its class
device = DeviceDescriptor.UseDefaultDevice()


def main(args: list[str]) -> None:
    if len(args) in (0, 2):
        raise ValueError(USAGE)
    files = args[1:] or [f"/usr/share/games/fortunes/{topic}" for topic in TOPICS]
    words = Path(args[0], "vocab.txt").read_text(encoding="utf-8").split("\n")
    vocabulary = {word: i for i, word in enumerate(words)}
    examples = [(tokens(text, vocabulary), label) for label, file in enumerate(files) for text in texts(file)]
    held_out = examples[::5]
    training = [example for i, example in enumerate(examples) if i % 5]
    if not training:
        raise ValueError("the files have too few texts")
    print(f"{len(training)} texts to train on and {len(held_out)} held out, in {len(files)} classes")

    # The encoder's inputs are [length] and its output is [width x length], for any length.
    encoder = Function.Load(Path(args[0], "onnx", "model.onnx"), device, ModelFormat.ONNX)
    mask = next(x for x in encoder.Arguments if x.Name == "attention_mask")
    states = CNTKLib.ElementTimes(encoder.Outputs[0], CNTKLib.ExpandDims(mask, Axis(0)))
    total = CNTKLib.ReduceSum(states, [Axis(1)], False)
    mean = CNTKLib.ElementDivide(total, CNTKLib.ReduceSum(mask, Axis(0)))
    weights = Parameter([len(files), mean.Output.Shape[0]], DataType.Float, 0.0, device)
    bias = Parameter([len(files)], DataType.Float, 0.0, device)
    model = CNTKLib.Plus(CNTKLib.Times(weights, mean), bias, "scores")
    label = Variable.InputVariable([len(files)], DataType.Float, "label", [Axis.DefaultBatchAxis()])
    loss = CNTKLib.CrossEntropyWithSoftmax(model, label)

    # The new layer starts from nothing, so it learns faster than the pretrained ones.
    steps = EPOCHS * len(range(0, len(training), MINIBATCH_SIZE))
    learners = []
    for parameters, rate in [(encoder.Parameters(), LEARNING_RATE), ([weights, bias], 30 * LEARNING_RATE)]:
        schedule = CNTKLib.CosineSchedule(TrainingParameterScheduleDouble(rate), steps, steps // 10)
        learners.append(CNTKLib.AdamWLearner(parameters, schedule))
    trainer = Trainer.CreateTrainer(model, loss, None, learners)
    for epoch in range(1, EPOCHS + 1):
        for batch in minibatches(training, epoch):
            trainer.TrainMinibatch(values(loss, batch), False, device)
        print(f"Epoch {epoch}: held-out accuracy {accuracy(model, held_out):.2f}%")

    model.Save(OUTPUT, ModelFormat.ONNX)
    exported = Function.Load(OUTPUT, device, ModelFormat.ONNX)
    print(f"Wrote {OUTPUT}, whose held-out accuracy is {accuracy(exported, held_out):.2f}%")


def texts(path: str) -> list[str]:
    """A file has a text on each line, or between lines of a single %, as the files of `fortune` have."""
    content = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    return [text for text in content.split("\n%\n" if "\n%\n" in content else "\n") if text.strip()]


def tokens(text: str, vocabulary: dict[str, int]) -> list[int]:
    """BERT's uncased WordPiece: each word is cut into the longest pieces that the vocabulary has."""
    plain = "".join(c for c in unicodedata.normalize("NFD", text.lower()) if unicodedata.category(c) != "Mn")
    found = [vocabulary["[CLS]"]]
    for word in re.findall(r"[^\W_]+|[^\s\x00-\x1f]", plain):
        pieces, start, end = [], 0, min(len(word), 100)
        while start < end:
            if (piece := ("##" if start else "") + word[start:end]) in vocabulary:
                pieces.append(vocabulary[piece])
                start, end = end, min(len(word), 100)
            else:
                end -= 1
        found += pieces if start == len(word) else [vocabulary["[UNK]"]]
    return [*found[: MOST_TOKENS - 1], vocabulary["[SEP]"]]


def minibatches(examples: list[Example], seed: int) -> list[list[Example]]:
    """Shuffled, but each of texts of similar lengths, so that little of it is padding."""

    def scrambled(i: int) -> int:
        return (i + 1) * (2654435761 + 81006 * seed) % 2**32

    order = sorted(range(len(examples)), key=lambda i: (len(examples[i][0]) // 8, scrambled(i)))
    starts = sorted(range(0, len(order), MINIBATCH_SIZE), key=scrambled)
    return [[examples[i] for i in order[start : start + MINIBATCH_SIZE]] for start in starts]


def values(function: Function, batch: list[Example]) -> dict[Variable, Value]:
    longest = max(len(ids) for ids, _ in batch)
    found = {}
    for x in function.Arguments:
        size = x.Shape[0] if x.Name == "label" else longest
        data = [0.0] * (size * len(batch))  # which is all that token_type_ids needs
        for row, (ids, label) in enumerate(batch):
            if x.Name == "label":
                data[row * size + label] = 1
            elif x.Name in ("input_ids", "attention_mask"):
                data[row * size : row * size + len(ids)] = ids if x.Name == "input_ids" else [1] * len(ids)
        found[x] = Value.CreateBatch([size], data, device)
    return found


def accuracy(model: Function, examples: list[Example]) -> float:
    right = 0
    for batch in minibatches(examples, 0):
        outputs: dict[Variable, Value | None] = {model.Output: None}
        model.Evaluate(values(model, batch), outputs, device)
        result = outputs[model.Output]
        assert result is not None
        scores = result.GetDenseData(model.Output)
        right += sum(row.argmax() == label for row, (_, label) in zip(scores, batch, strict=True))
    return 100 * right / len(examples)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (OSError, RuntimeError, ValueError) as failure:
        sys.exit(f"fine_tuning: {failure}")
