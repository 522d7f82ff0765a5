import numpy as np
import pytest

from cntk_bridge import DeviceDescriptor, Interactions
from cntk_bridge.readers.ratings.file import read_events

# User, item, rating, time. User 7's last is item 30; user 8 rated item 10 twice; user 9 has one item only.
ROWS = [
    (7, 10, 5, 100),
    (7, 30, 1, 300),
    (7, 20, 3, 200),
    (8, 10, 4, 9),
    (8, 40, 4, 5),
    (8, 10, 2, 1),
    (9, 50, 3, 4),
]


def table(separator, heading="", end="\n", order=(0, 1, 2, 3)):
    return heading + "".join(separator.join(str(row[i]) for i in order) + end for row in ROWS)


def read(tmp_path, text):
    (tmp_path / "ratings").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Interactions(tmp_path / "ratings")


def take(source, samples):
    """Rows of user, item and label."""
    minibatch = source.GetNextMinibatch(samples, DeviceDescriptor.CPUDevice)
    columns = [np.ravel(data.data) for data in minibatch.values()]
    return [tuple(row) for row in np.transpose(columns).astype(int).tolist()]


@pytest.mark.parametrize(
    "text",
    [
        table("\t"),
        table("::"),
        table(",", "userId,movieId,rating,timestamp\n"),
        table("\t", "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"),
        table(";", '\ufeff\r\n"Timestamp";"Item";"User"\r\n', ";\r\n\r\n", (3, 1, 0)),
        table("  "),
    ],
    ids=["u.data", "ratings.dat", "ratings.csv", "inter", "spreadsheet", "spaces"],
)
def test_each_users_last_item_is_held_out_among_unrated_ones(tmp_path, text):
    data = read(tmp_path, text)
    assert (data.UserCount, data.ItemCount, data.Count) == (3, 5, 6)
    assert sorted(take(data.TrainingSource(0), 4)) == [(0, 0, 1), (0, 2, 1), (1, 3, 1), (2, 4, 1)]
    groups = data.ValidationSource(99)
    assert sorted(take(groups, 1)) == [(0, 1, 1), (0, 3, 0), (0, 4, 0)]
    assert sorted(take(groups, 1)) == [(1, 0, 1), (1, 1, 0), (1, 2, 0), (1, 4, 0)]
    assert not groups.GetNextMinibatch(1)


def test_negatives_are_unrated_new_on_each_sweep_and_repeatable():
    data = Interactions.Generate(30, 100)
    source, size = data.TrainingSource(3), (data.Count - 30) * 4
    first, second = take(source, size), take(source, size)
    assert first == take(data.TrainingSource(3), size) != take(data.TrainingSource(3, seed=1), size)
    groups = take(data.ValidationSource(20), 10**6)
    assert len(set(groups)) == 30 * 21
    positives, negatives = (
        [{row[:2] for row in rows if row[2] == label} for rows in (first, second, groups)] for label in (1, 0)
    )
    assert positives[0] == positives[1]
    assert negatives[0] != negatives[1]
    assert len(positives[0] | positives[2]) == data.Count
    assert not set.union(*positives) & set.union(*negatives)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it has no ratings"),
        ("1,2,3\n", "line 1 has 3 field"),
        ("1,2,3,4\n1,2,3,5,4\n", "line 2 has 5 field"),
        ("1,2,3,4\n\n,2,3,4\n", "line 3 has no user"),
        ("1,2,3,2020-01-02\n", "line 1 has the timestamp '2020-01-02'"),
        ("movieId,title,genres\n1,Heat,Crime\n", "have no user"),
        (table("\t").encode("utf-16"), "not a table in UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"ratings'.*{message}"):
        read(tmp_path, text)


def test_there_must_be_something_to_leave_out(tmp_path):
    with pytest.raises(ValueError, match="Nothing can be left out"):
        read(tmp_path, "1,1,5,0\n2,2,5,0\n").ValidationSource(9)


@pytest.mark.parametrize(
    ("top", "form"),
    [
        ("sep=|\n", "{}|{}|4|{}\n"),
        ("User ratings, 2024\n\n", "{}\t{}\t4\t{}\n"),
        ("Ratings by user;;;;\n;;;;\n;user;item;rating;time\n", ";{};{};4,5;{}\n"),
        ("Exported,2024\n", ",{},,{},4,{},\n"),
        ("All of the ratings we have\n", "{} {} 4 {}\n"),
    ],
)
def test_titles_and_empty_columns_change_nothing(corpus, top, form):
    rows = [(7, 31, 100), (7, 5, 90), (2, 31, 95)]
    events = read_events(corpus(top + "".join(form.format(*row) for row in rows)))
    assert [x.tolist() for x in events] == [[0, 0, 1], [0, 1, 0], [100, 90, 95]]
