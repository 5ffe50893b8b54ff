"""Prefetching the byte ranges that a job has selected, across tensors and files, and nothing else.

Nothing is fetched until the job starts to read values in bulk. The session's lock guards all of it.
"""

from bisect import bisect_right, insort
from collections.abc import Hashable
from operator import attrgetter

from tensorcli.storage.remote.range_cache import CachedRange, Fetcher, RangeCache

_PIECE_BYTES = 4 << 20
# Ranges with so little between them, such as a header, share a request.
_GAP_BYTES = 4 << 10
# The least that a piece counts against the budget, which limits the number of requests under way.
_LEAST_COST = 512 << 10
# Prefetching starts once this much, or a whole range, is read. It runs this many times further than was read.
_BULK_BYTES, _GROWTH = 256 << 10, 16
# A piece is given up once the job has read this many times the budget without touching it.
_PATIENCE = 16
_START, _STOP = attrgetter("start"), attrgetter("stop")


class _Piece:
    """What one request fetches."""

    def __init__(self, file: Fetcher, start: int, stop: int, number: int) -> None:
        self.file, self.start, self.stop, self.number = file, start, stop, number
        self.wanted = self.unread = stop - start
        # Set while it is held for the job, which has yet to read it.
        self.stretches: list[CachedRange] | None = None
        self.is_spent = False
        self.last_use = 0

    @property
    def cost(self) -> int:
        return max(_LEAST_COST, self.stop - self.start)


class _Range:
    def __init__(self, file: Fetcher, start: int, stop: int) -> None:
        self.file, self.start, self.stop = file, start, stop
        self.pieces: list[_Piece] = []


class Prefetcher:
    def __init__(self, held: RangeCache, budget: int) -> None:
        self._held, self._budget = held, budget
        self._piece_bytes = min(_PIECE_BYTES, max(_LEAST_COST, budget // 16))
        self._by_file: dict[Hashable, list[_Range]] = {}
        # Ranges are cut into pieces only when one is read, which a listing never does.
        self._uncut: list[_Range] = []
        self._pieces: list[_Piece] = []
        self._awaited: dict[_Piece, None] = {}
        self._awaited_cost = 0
        self._bytes_read = 0

    def clear(self) -> None:
        for collection in (self._by_file, self._uncut, self._pieces, self._awaited):
            collection.clear()

    def add(self, file: Fetcher, start: int, stop: int) -> None:
        ranges = self._by_file.setdefault(file.identity, [])
        after = bisect_right(ranges, start, key=_STOP)
        # Tied weights, or one file that is named twice, give a range again.
        if start < stop and (after == len(ranges) or ranges[after].start >= stop):
            self._uncut.append(_Range(file, start, stop))
            insort(ranges, self._uncut[-1], key=_START)

    def _cut(self, whole: _Range) -> None:
        for start in range(whole.start, whole.stop, self._piece_bytes):
            stop = min(start + self._piece_bytes, whole.stop)
            last = self._pieces[-1] if self._pieces else None
            if (
                last is not None
                and last.file.identity == whole.file.identity
                and 0 <= start - last.stop <= _GAP_BYTES
                and stop - last.start <= self._piece_bytes
                and not (last.is_spent or last.stretches is not None)
            ):
                last.stop = stop
                last.wanted += stop - start
                last.unread += stop - start
            else:
                self._pieces.append(_Piece(whole.file, start, stop, len(self._pieces)))
            whole.pieces.append(self._pieces[-1])

    def before_reading(self, owner: Hashable, start: int, stop: int) -> list[tuple[_Piece, int]]:
        """Start the pieces that a read lies in. Gives each with its share of the read."""
        ranges = self._by_file.get(owner, [])
        at = bisect_right(ranges, start, key=_STOP)
        if at == len(ranges) or not (whole := ranges[at]).start <= start < stop <= whole.stop + _GAP_BYTES:
            return []
        for each in self._uncut:
            self._cut(each)
        self._uncut.clear()
        self._bytes_read += stop - start
        if stop - start >= whole.stop - whole.start:
            self._bytes_read = max(self._bytes_read, _BULK_BYTES)
        if start == whole.start and whole.pieces[0].unread <= 0 and len(whole.pieces) > 2:
            self._repeat(whole)
        first = bisect_right(whole.pieces, start, key=_STOP)
        pieces = whole.pieces[first : bisect_right(whole.pieces, stop - 1, key=_START)]
        if self._bytes_read >= _BULK_BYTES:
            for piece in pieces:
                # What the job waits for may go a little over the budget. Past that, only the read is fetched.
                if not self._start(piece, self._budget + self._budget // 8):
                    piece.is_spent = True
        return [(piece, min(stop, piece.stop) - max(start, piece.start)) for piece in pieces]

    def after_reading(self, shares: list[tuple[_Piece, int]]) -> None:
        """Release the pieces that have been read, and start fetching the next ones."""
        for piece, count in shares:
            piece.unread -= count
            piece.last_use = self._bytes_read
            # A zip's record ends in a few bytes that nobody reads.
            if piece.unread <= min(_GAP_BYTES, piece.wanted // 64):
                self._release(piece)
        if not shares or self._bytes_read < _BULK_BYTES:
            return
        oldest = next(iter(self._awaited), None)
        if oldest is not None and self._bytes_read - oldest.last_use > _PATIENCE * self._budget:
            self._release(oldest)
        # One input leaves some of the budget to another that is read beside it.
        reach, number = min(self._budget * 3 // 4, _GROWTH * self._bytes_read), shares[-1][0].number + 1
        while reach > 0 and number < len(self._pieces) and self._start(self._pieces[number], self._budget):
            reach -= self._pieces[number].cost
            number += 1

    def _repeat(self, whole: _Range) -> None:
        """Another pass over a tensor has begun."""
        for piece in whole.pieces:
            if piece.is_spent:
                inside = min(piece.stop, whole.stop) - max(piece.start, whole.start)
                piece.is_spent, piece.unread = False, inside

    def _start(self, piece: _Piece, budget: int) -> bool:
        """Start fetching a piece. Returns False if there is no room for it."""
        if piece.is_spent or piece.stretches is not None:
            return True
        if self._awaited_cost + piece.cost > budget:
            return False
        piece.stretches, piece.last_use = (
            self._held.fetch(piece.file, piece.start, piece.stop),
            self._bytes_read,
        )
        self._awaited[piece] = None
        self._awaited_cost += piece.cost
        return True

    def _release(self, piece: _Piece) -> None:
        if piece.stretches is not None:
            del self._awaited[piece]
            self._awaited_cost -= piece.cost
            for stretch in piece.stretches:
                self._held.shelve(stretch, is_spent=True)
        piece.stretches, piece.is_spent, piece.unread = None, True, 0
