"""Interactions: implicit feedback, split by leaving each user's last item out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.files import FilePath
from cntk_bridge.readers.ratings.file import Events, read_events
from cntk_bridge.readers.samples import stored
from cntk_bridge.readers.source import MinibatchSource
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.readers.window import Column, SequenceWindow
from cntk_bridge.values.arguments import whole_number
from cntk_bridge.values.shape import NDShape

Numbers = NDArray[np.int64]
_MOST_IDS = 2**24  # the streams are floats
_LATENT_FACTORS = 4


class Interactions:
    """Which items each user has rated, as implicit feedback for training a recommender.

    Each user's latest item is held out for validation. The sources have the streams "user" and "item", which
    hold indices, and "label", which is 1 for a rated item and 0 for an unrated one.

    Args:
        path: A file like MovieLens's, with a user, an item, a rating and a timestamp on each line.
    """

    def __init__(self, path: FilePath) -> None:
        self._split(read_events(path))

    @staticmethod
    def Generate(users: int, items: int, seed: int = 0) -> Interactions:
        """Make synthetic data, in which each user picks a twentieth of the items by a few hidden tastes.

        Args:
            users: The number of users.
            items: The number of items, at least 40.
            seed: The seed of the random choices.
        """
        shape = whole_number("users", users, 1), whole_number("items", items, 40)
        random = np.random.default_rng(whole_number("seed", seed, 0))
        tastes, traits = (random.normal(size=(count, _LATENT_FACTORS)) for count in shape)
        chosen = np.argsort(-tastes @ traits.T - random.gumbel(size=shape))[:, : items // 20]
        made = Interactions.__new__(Interactions)
        made._split(Events(np.arange(users).repeat(items // 20), chosen.ravel(), random.random(chosen.size)))
        return made

    def _split(self, events: Events) -> None:
        self._users, self._items = int(events.users.max()) + 1, int(events.items.max()) + 1
        if max(self._users, self._items) > _MOST_IDS:
            raise ValueError(f"There can be at most {_MOST_IDS:,} users, and as many items.")
        # Each pair is encoded as one number. It counts once, at its latest time; ties keep the file's order.
        pairs = events.users * self._items + events.items
        newest_first = pairs[np.argsort(events.times, stable=True)[::-1]]
        self._pairs, age = np.unique(newest_first, return_index=True)
        self._owners = self._pairs // self._items
        self._starts = np.searchsorted(self._owners, np.arange(self._users + 1))
        counts = np.diff(self._starts)
        self._unrated = self._items - counts
        is_newest = age == np.minimum.reduceat(age, self._starts[:-1])[self._owners]
        self._held_out = is_newest & (counts[self._owners] > 1)
        # Each pair, less the user's pairs before it: that counts the unrated items before its own.
        self._gaps = self._pairs - (np.arange(self._pairs.size) - self._starts[self._owners])

    @property
    def UserCount(self) -> int:
        """The number of users. They are numbered from 0, as they first appear in the file."""
        return self._users

    @property
    def ItemCount(self) -> int:
        """The number of items. They are numbered from 0, as they first appear in the file."""
        return self._items

    @property
    def Count(self) -> int:
        """The number of different pairs of a user and an item."""
        return self._pairs.size

    def TrainingSource(self, negatives: int, seed: int = 0) -> MinibatchSource:
        """Make an endless source of all the rated pairs that are not held out, mixed with negative samples.

        Args:
            negatives: The number of unrated items for each rated pair. They are drawn anew in each sweep.
            seed: The seed of those draws and of the shuffle.
        """
        data = _Training(self, whole_number("negatives", negatives, 0), whole_number("seed", seed, 0))
        return MinibatchSource(data, MinibatchSource.InfinitelyRepeat, MinibatchSource.InfinitelyRepeat)

    def ValidationSource(self, negatives: int, seed: int = 0) -> MinibatchSource:
        """Make a source of one sweep, with a sequence for each user: the held-out item, then unrated ones.

        Args:
            negatives: The number of different unrated items in each sequence, if the user has that many.
            seed: The seed of their choice.
        """
        data = _Validation(self, whole_number("negatives", negatives, 1), whole_number("seed", seed, 0))
        return MinibatchSource(data, 1, MinibatchSource.InfinitelyRepeat)

    def _unrated_items(self, users: Numbers, ranks: Numbers) -> Numbers:
        """For each user, the item with that rank among those that the user has not rated."""
        rated_before = np.searchsorted(self._gaps, users * self._items + ranks, "right") - self._starts[users]
        items: Numbers = ranks + rated_before
        return items


class _Triples:
    windows = 1
    streams: Sequence[StreamInformation] = tuple(
        StreamInformation(name, number, m_sampleLayout=NDShape([1]))
        for number, name in enumerate(("user", "item", "label"))
    )


def _columns(arrays: Sequence[NDArray[Any]], lengths: Numbers | None = None) -> list[Column]:
    return [Column(stored(x.astype(np.float32).reshape(-1, 1)), lengths) for x in arrays]


class _Training(_Triples):
    def __init__(self, data: Interactions, negatives: int, seed: int) -> None:
        self._data = data
        self._seed = seed
        self._users, self._items = np.divmod(data._pairs[~data._held_out], data.ItemCount)
        self._negative_users = self._users[data._unrated[self._users] > 0].repeat(negatives)

    def window(self, sweep: int, index: int) -> SequenceWindow:
        random = np.random.default_rng([self._seed, sweep, 1])
        negative_users = self._negative_users
        drawn = self._data._unrated_items(
            negative_users, random.integers(self._data._unrated[negative_users])
        )
        order = random.permutation(self._users.size + negative_users.size)
        users, items = np.concatenate([self._users, negative_users]), np.concatenate([self._items, drawn])
        return SequenceWindow(order.size, _columns([users[order], items[order], order < self._users.size]))


class _Validation(_Triples):
    def __init__(self, data: Interactions, negatives: int, seed: int) -> None:
        users, items = np.divmod(data._pairs[data._held_out], data.ItemCount)
        users, items = (x[data._unrated[users] > 0] for x in (users, items))  # a lone positive always wins
        if not users.size:
            raise ValueError("Nothing can be left out: no user has two rated items and an unrated one.")
        random = np.random.default_rng([seed, 0, 2])
        ranks = [random.choice(n, min(n, negatives), replace=False) for n in data._unrated[users]]
        lengths = np.array([x.size + 1 for x in ranks])
        owners = users.repeat(lengths)
        labels = np.zeros(lengths.sum(), bool)
        labels[lengths.cumsum() - lengths] = True
        candidates = items.repeat(lengths)
        candidates[~labels] = data._unrated_items(owners[~labels], np.concatenate(ranks))
        self._window = SequenceWindow(
            users.size, _columns([owners, candidates, labels], lengths.astype(np.int32))
        )

    def window(self, sweep: int, index: int) -> SequenceWindow:
        return self._window
