"""Giving messages and questions their vectors, with the caller's embedder.

No transaction is open while the embedder works. A vector is stored only if its message still has
the text that was embedded, which settles edits, erasures and rival processes alike.
"""

import hashlib
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import Connection

from store.batching import in_batches
from store.db.directory import find_channels
from store.db.engine import waiting
from store.db.engine.database import Database
from store.db.engine.waiting import Pending
from store.db.search import index
from store.db.search import vectors as stored_vectors
from store.errors import InvalidInputError
from store.memory import recall
from store.search import questions, vectors
from store.search.questions import Meaning

# Takes texts, and gives or awaits a vector for each.
Embedder = Callable[[list[str]], Iterable[Any] | Awaitable[Iterable[Any]]]

_log = logging.getLogger("store")

_CHARACTERS = 1000  # of each text
_SHORTEST = 60  # a refused text is halved down to this
_BATCH = 128
_AT_A_TIME = 1024  # the most messages that one `recall` embeds
_REMEMBERED = 4096
_NAMES_FROM = 200  # a speaker's name is known from this many of the latest messages
# Two embedders are the same model if they make nearly the same vector of this text. Never change
# it: every stored vector would be made again.
_SAMPLE = "On Monday we took the dog by train to the sea, ate soup, and talked of work and music."
_SAME_MODEL = 0.98


class _Unembedded(NamedTuple):
    key: str
    channel_id: int
    seq: int
    text: str


class Embeddings:
    """One store's embedder, and the vectors that it made lately."""

    def __init__(self, embedder: Embedder) -> None:
        if not callable(embedder):
            raise InvalidInputError(
                "embedder must be a function from a list of texts to their vectors. "
                "store.embedders makes one from a client."
            )
        self._embedder = embedder
        self._sample: bytes | None = None
        # By a text's digest, the call that embedded it or is doing so now.
        self._calls: dict[int, Pending[dict[int, bytes]]] = {}

    async def meaning(
        self, database: Database, bot: str, keys: Sequence[str], question: str
    ) -> Meaning | None:
        """Embed a question, and the newest messages that lack a vector. None if that fails."""
        if not (question := question[:_CHARACTERS].strip()) or not keys:
            return None
        in_order = database.in_order(bot, keys[0] if len(keys) == 1 else None, blocks_later=False)
        try:
            id = await self._identify(database)
            waiting_messages, authors = await in_order.read(_for_recall, bot, keys, id)
            question = questions.without_names(question, authors)
            first, rest = waiting_messages[: _BATCH - 1], waiting_messages[_BATCH - 1 :]
            made = await self._vectors(database, id, [question, *(each.text for each in first)])
        except Exception as error:
            _log.warning("Recalling by words alone, since embedding failed: %r", error)
            return None
        try:
            if first:
                await database.write(_store, bot, id, first, made)
            await self._embed(database, bot, id, rest)
        except Exception as error:
            _log.warning("Some messages are recalled by words alone, for now: %r", error)
        return Meaning(id, made[question])

    async def embed_all(self, database: Database, bot: str, key: str | None) -> int:
        channels = await database.in_order(bot, key, blocks_later=False).read(
            stored_vectors.visible_seqs, bot, key
        )
        id, count = await self._identify(database), 0
        while channels:
            found = await database.read(_take, channels, id)
            count += await self._embed(database, bot, id, found)
        return count

    async def _embed(self, database: Database, bot: str, id: int, found: list[_Unembedded]) -> int:
        count = 0
        for batch in in_batches(found, _BATCH):
            made = await self._vectors(database, id, [each.text for each in batch])
            count += await database.write(_store, bot, id, batch, made)
        return count

    async def _identify(self, database: Database) -> int:
        """The id of this embedder's model, which is noted in the database if it is new."""
        if self._sample is None:
            self._sample = (await self._once_each({_digest(_SAMPLE): _SAMPLE}))[_digest(_SAMPLE)]
        sample = self._sample
        while True:
            known = await database.read_autocommit(stored_vectors.samples)
            likeness = vectors.similarities(sample, known)
            same = [id for id in known if known[id] == sample or likeness.get(id, 0) > _SAME_MODEL]
            if same:
                return min(same)
            await database.write(stored_vectors.add_embedder, max(known, default=0) + 1, sample)

    async def _vectors(self, database: Database, id: int, texts: list[str]) -> dict[str, bytes]:
        """By text. Only those that neither the database nor this process knows are sent."""
        wanted = {_digest(text): text for text in texts if text.strip()}
        unknown = wanted.keys() - self._calls.keys()
        found = (
            await database.read_autocommit(stored_vectors.by_digest, id, unknown) if unknown else {}
        )
        found |= await self._once_each({d: text for d, text in wanted.items() if d not in found})
        return {text: found[digest] for digest, text in wanted.items()}

    async def _once_each(self, texts: dict[int, str]) -> dict[int, bytes]:
        """Wait for the texts that another call is embedding, and embed the others."""
        if len(self._calls) > _REMEMBERED:
            self._calls = {}
        calls, found = self._calls, dict[int, bytes]()
        while left := [digest for digest in texts if digest not in found]:
            call, made = Pending[dict[int, bytes]](), dict[int, bytes]()
            sources = {digest: calls.setdefault(digest, call) for digest in left}
            own = [digest for digest in left if sources[digest] is call]
            try:
                made = dict(zip(own, await self._ask([texts[d] for d in own]), strict=True))
            finally:
                for digest in set(own) - made.keys():  # whoever waited for these will try again
                    del calls[digest]
                call.settle(made)
            for source in set(sources.values()):
                found |= await source
        return found

    async def _ask(self, texts: list[str], *, is_retry: bool = False) -> list[bytes]:
        """A server may refuse a large batch or a long text, which must not block all the rest."""
        if not texts:
            return []
        try:
            answer = await waiting.call(self._embedder, texts[:])
        except Exception:
            if texts == [_SAMPLE]:
                raise
            [sample] = await self._ask([_SAMPLE])  # which raises if the embedder is down
            if half := len(texts) // 2:
                return await self._ask(texts[:half]) + await self._ask(texts[half:])
            if not is_retry:  # a passing failure must not cost the text its vector for good
                return await self._ask(texts, is_retry=True)
            if len(texts[0]) > _SHORTEST:
                return await self._ask([texts[0][: len(texts[0]) // 2]], is_retry=True)
            _log.warning("The embedder refused a text, which is recalled by words alone.")
            return [vectors.pack([0] * len(sample))]
        made = await waiting.in_thread(_packed, answer, len(texts))
        if self._sample and {*map(len, made)} != {len(self._sample)}:
            self._sample, self._calls = None, {}  # the next call finds out which model it is now
            raise InvalidInputError("The embedder's vectors have changed in length.")
        return made


def _packed(answer: Any, count: int) -> list[bytes]:
    try:
        made = [vectors.pack(vector) for vector in answer]
    except (TypeError, ValueError, OverflowError):
        made = []
    if len(made) != count:
        raise InvalidInputError(
            "The embedder must give one vector for each text: a list of 1 to "
            f"{vectors.MAX_DIMENSIONS:,} finite numbers."
        )
    return made


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def _for_recall(
    conn: Connection, bot: str, keys: Sequence[str], id: int
) -> tuple[list[_Unembedded], list[str]]:
    """The messages within recall's reach that lack a vector, and the latest speakers' names."""
    found: list[_Unembedded] = []
    authors: list[str] = []
    left = recall.REACH
    for channel in reversed(recall.by_activity(conn, bot, keys)):
        seqs = range(channel.reset_seq + 1, channel.last_seq + 1)[-left:]
        if seqs and recall.REACH - left < _NAMES_FROM:
            authors += stored_vectors.authors(conn, channel.id, seqs[-_NAMES_FROM:])
        found += _lacking(conn, id, channel.key, channel.id, seqs, _AT_A_TIME - len(found))
        left -= len(seqs)
        if not left or len(found) == _AT_A_TIME:
            break
    return (found if found and index.of(conn).is_writable(conn) else []), authors


def _take(conn: Connection, channels: list[tuple[str, int, range]], id: int) -> list[_Unembedded]:
    """The next messages that lack a vector. What has been looked at is taken off `channels`."""
    found: list[_Unembedded] = []
    while channels and len(found) < _BATCH:
        key, channel_id, seqs = channels.pop()
        found += _lacking(conn, id, key, channel_id, seqs[-_AT_A_TIME:], _AT_A_TIME)
        if older := seqs[:-_AT_A_TIME]:
            channels.append((key, channel_id, older))
    return found


def _lacking(
    conn: Connection, id: int, key: str, channel_id: int, seqs: range, limit: int
) -> list[_Unembedded]:
    lacking = stored_vectors.lacking(conn, id, channel_id, seqs, limit)
    texts = stored_vectors.texts(conn, channel_id, lacking, _CHARACTERS)
    return [_Unembedded(key, channel_id, seq, texts[seq]) for seq in lacking if seq in texts]


def _store(
    conn: Connection, bot: str, id: int, batch: list[_Unembedded], made: dict[str, bytes]
) -> int:
    """A message without text gets an empty row, so that it is not looked at again."""
    find_channels(conn, bot, {each.key for each in batch}, lock=True)
    rows = []
    for channel_id, group in groupby(batch, lambda each: each.channel_id):
        embedded = {each.seq: each.text for each in group}
        for seq, text in stored_vectors.texts(conn, channel_id, [*embedded], _CHARACTERS).items():
            if text == embedded[seq]:
                vector = made.get(text)
                place = {"channel_id": channel_id, "seq": seq, "embedder_id": id}
                digest, sketch = vector and _digest(text), vector and vectors.sketch(vector)
                rows.append(place | {"digest": digest, "sketch": sketch, "vector": vector})
    stored_vectors.insert(conn, rows)
    return sum(row["vector"] is not None for row in rows)
