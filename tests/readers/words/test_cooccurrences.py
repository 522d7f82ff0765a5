import gzip
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from cntk_bridge import CooccurrenceMinibatchSource, DeviceDescriptor, Vocabulary
from cntk_bridge.readers.words import cooccurrences, counting, text, vocabulary


def take(source, count):
    """The next samples, as (row, column, count)."""
    minibatch = source.GetNextMinibatch(count, DeviceDescriptor.CPUDevice)
    streams = [np.asarray(minibatch[source.StreamInfo(name)].data) for name in ("row", "column", "count")]
    return list(zip(*(stream.ravel().tolist() for stream in streams), strict=True))


def matrix(path, min_count, window):
    words = Vocabulary(path, min_count)
    source = CooccurrenceMinibatchSource(path, words, window)
    entries = {
        (words.Word(int(r)), words.Word(int(c))): count for r, c, count in take(source, source.PairCount)
    }
    assert len(entries) == source.PairCount
    return entries


def naive_matrix(lines, min_count, window):
    frequency = Counter(word for line in lines for word in line)
    entries = Counter()
    for line in lines:
        kept = [word for word in line if frequency[word] >= min_count]
        for i, word in enumerate(kept):
            for j, other in enumerate(kept):
                if 0 < abs(i - j) <= window:
                    entries[word, other] += 1 / abs(i - j)
    return dict(entries)


def random_lines(random):
    lengths = [40, *random.choice([0, 1, 2, 5, 30, 120], random.integers(12))]
    return [[f"w{number}" for number in random.zipf(1.5, length) % 60] for length in lengths]


def test_a_small_text_by_hand(corpus):
    expected = {("a", "b"): 2, ("b", "a"): 2, ("a", "a"): 1, ("b", "c"): 1, ("c", "b"): 1}
    assert matrix(corpus("a b a\nc b"), 1, 2) == expected


@pytest.mark.parametrize("seed", range(40))
def test_counts_equal_a_naive_counter_however_the_work_is_cut(corpus, monkeypatch, seed):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(text, "PIECE_CHARACTERS", int(random.choice([5, 64, 10_000])))
    monkeypatch.setattr(counting, "KEYS_PER_SORT", int(random.choice([40, 300, 10_000])))
    monkeypatch.setattr(cooccurrences, "_FEWEST_BLOCKS", int(random.choice([1, 7, 4096])))
    lines, min_count, window = random_lines(random), random.integers(1, 4), random.choice([1, 2, 15, 200])
    path = corpus("\n".join(map(" ".join, lines)))
    assert matrix(path, min_count, window) == pytest.approx(naive_matrix(lines, min_count, window), rel=1e-6)


@pytest.mark.parametrize("workers", [2, 3, 5])
def test_workers_count_even_shares_that_make_up_the_matrix(corpus, workers):
    path = corpus(" ".join(f"w{number}" for number in np.random.default_rng(0).integers(60, size=900)))
    words = Vocabulary(path, 1)
    whole = CooccurrenceMinibatchSource(path, words)
    shares = [
        CooccurrenceMinibatchSource(path, words, numberOfWorkers=workers, workerRank=rank)
        for rank in range(workers)
    ]
    found = [pair for share in shares for pair in take(share, share.PairCount)]
    assert sorted(found) == sorted(take(whole, whole.PairCount))
    assert [x.PairCount for x in shares] == pytest.approx([whole.PairCount / workers] * workers, rel=0.05)

    # A checkpoint holds only the main worker's position.
    for share in shares:
        take(share, 2 * whole.PairCount - share.PairCount)
    state = shares[0].GetCheckpointState()
    for share in shares:
        following = take(share, 10)
        share.RestoreFromCheckpoint(state)
        assert take(share, 10) == following


def test_a_worker_without_pairs_is_an_error(corpus):
    path = corpus("a b")
    with pytest.raises(ValueError, match="too few pairs for 2 workers"):
        for rank in 0, 1:
            CooccurrenceMinibatchSource(path, Vocabulary(path, 1), numberOfWorkers=2, workerRank=rank)


def test_the_largest_index_and_the_widest_window_fit_a_key():
    last, window = vocabulary.MOST_WORDS - 1, counting.WIDEST_WINDOW
    smaller, larger, weights = counting.count_pairs([np.array([last, last - 1])], window)
    assert (smaller.tolist(), larger.tolist(), weights.tolist()) == ([last - 1], [last], [1])
    assert int(np.float32(last)) == last


CLEAN = "the cat sat\non the mat\nthe end\n"


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("bom.txt", "\ufeff" + CLEAN),
        ("crlf.txt", CLEAN.replace("\n", "\r\n")),
        ("cr.txt", CLEAN.replace("\n", "\r")),
        ("tabs.txt", CLEAN.replace(" ", "\t ")),
        ("unfinished.txt", CLEAN.rstrip()),
        ("blank.txt", "\n" + CLEAN.replace("\n", " \n\n")),
        ("packed.txt.GZ", gzip.compress(("\ufeff" + CLEAN).encode(), mtime=0)),
    ],
)
def test_files_as_people_save_them_count_like_clean_ones(corpus, name, contents):
    assert matrix(corpus(contents, name), 1, 3) == matrix(corpus(CLEAN), 1, 3)


def test_memory_does_not_follow_the_length_of_a_line(corpus, monkeypatch):
    monkeypatch.setattr(text, "PIECE_CHARACTERS", 4096)

    def peak(repeats):
        path = corpus("the quick brown fox jumps over a lazy dog " * repeats)
        tracemalloc.start()
        try:
            assert CooccurrenceMinibatchSource(path, Vocabulary(path)).PairCount == 81
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10_000) < 1.2 * peak(1_000)


@pytest.mark.parametrize("fewest_blocks", [10, 4096])
def test_each_sweep_is_a_new_seeded_order_of_the_same_pairs(corpus, monkeypatch, fewest_blocks):
    monkeypatch.setattr(cooccurrences, "_FEWEST_BLOCKS", fewest_blocks)
    path = corpus(" ".join(f"w{number}" for number in range(23)))

    def two_sweeps(seed, size):
        source = CooccurrenceMinibatchSource(path, Vocabulary(path, 1), 4, seed=seed)
        count = source.PairCount
        samples = [sample for _ in range(0, 2 * count, size) for sample in take(source, size)]
        return samples[:count], samples[count : 2 * count]

    first, second = two_sweeps(0, 7)
    assert first != second
    assert first != sorted(first) == sorted(second)
    assert two_sweeps(0, 50) == (first, second)
    assert two_sweeps(1, 7)[0] != first


def test_a_text_without_pairs_is_refused(corpus):
    path = corpus("one\ntwo\n")
    with pytest.raises(ValueError, match=r"No line of .*corpus\.txt has two words"):
        CooccurrenceMinibatchSource(path, Vocabulary(path, 1))


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("window", 0, ValueError),
        ("window", 2**15, ValueError),
        ("window", 2.5, TypeError),
        ("seed", -1, ValueError),
        ("vocabulary", 5, TypeError),
    ],
)
def test_arguments_are_checked(corpus, name, value, error):
    path = corpus(CLEAN)
    with pytest.raises(error, match=name):
        CooccurrenceMinibatchSource(path, **{"vocabulary": Vocabulary(path, 1), name: value})
