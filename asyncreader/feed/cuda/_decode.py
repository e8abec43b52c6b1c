"""The host's part in decoding on the device: it copies the packed images, and starts the kernels.

It works on whole columns. Only an image that found no room in the arena is touched alone.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...base.errors import ReaderError
from ...data.stack import check_shapes
from ...memory import Lease, aligned
from .._stage import NotTaken
from ._device import Transfer
from ._finish import DevicePixels
from ._kernels import IMAGES, SOURCE, pack
from ._pack import COLUMNS

_ROW = np.dtype([(name, np.int64) for name in COLUMNS])
_SCRATCH_BYTES = 256 << 20  # Images that need more between them take turns.
_MOST_THREADS = 1 << 16  # For one image. Each then takes several items.
_DECODING_THREADS = 64  # In a block. A photo has only a few hundred entry points.


class PackedBatch:
    def __init__(
        self, numbers: NDArray[np.int64], spilled: Sequence[bytes | None], leases: Sequence[Lease]
    ) -> None:
        self._rows = rows = np.ascontiguousarray(numbers).view(_ROW)[:, 0]
        self._spilled, self._leases = spilled, sorted(leases, key=lambda lease: lease.offset)
        self._size = height, width = int(rows["height"][0]), int(rows["width"][0])
        if ((rows["height"] != height) | (rows["width"] != width)).any():
            check_shapes("image", [(*size, 3) for size in rows[["height", "width"]].tolist()])
        self.decoded_by_workers = int((rows["entry_points"] == 0).sum())

    def decode(self, transfer: Transfer) -> DevicePixels:
        """Queues the work. The pixels count only if `check` then passes."""
        rows, (height, width) = self._rows, self._size
        room = -(-rows["scratch_bytes"] // 64) * 64
        starts = np.cumsum(room) - room
        turns = starts // _SCRATCH_BYTES
        starts -= starts[np.searchsorted(turns, turns)]
        sources = np.zeros(len(rows), SOURCE)
        sources["image"] = self._send(transfer)
        sources["scratch"] = transfer.scratch(int((starts + room).max())) + starts
        sources["entry_points"], sources["between"] = rows["entry_points"], rows["between"]
        self._sources = transfer.send(sources)
        out = transfer.scratch(len(rows) * height * width * 3)
        edges = [0, *(np.flatnonzero(np.diff(turns)) + 1).tolist(), len(rows)]
        for start, stop in itertools.pairwise(edges):
            job = pack(
                IMAGES,
                sources=self._sources + start * SOURCE.itemsize,
                out=out + start * height * width * 3,
                rows=stop - start,
                height=height,
                width=width,
            )
            if entry_points := int(rows["entry_points"][start:stop].max()):
                transfer.launch("decode", job, min(entry_points, _MOST_THREADS), _DECODING_THREADS)
            if between := int(rows["between"][start:stop].max()):
                transfer.launch("first_pass", job, min(between, _MOST_THREADS))
            transfer.launch("last_pass", job, min(height * width, _MOST_THREADS))
        return DevicePixels(out, (len(rows), height, width, 3), "uint8")

    def check(self, transfer: Transfer) -> None:
        """Waits for the kernels. Only they see coefficients that overflow the libraries."""
        sources = transfer.fetch(self._sources, len(self._rows) * SOURCE.itemsize).view(SOURCE)
        if declined := np.flatnonzero(sources["declined"]).tolist():
            raise NotTaken(declined)

    def _send(self, transfer: Transfer) -> NDArray[np.int64]:
        """Each image's address on the device. Those of one lease go in one copy."""
        offsets, ends = self._rows["offset"], self._rows["offset"] + self._rows["nbytes"]
        owners = np.searchsorted([lease.offset for lease in self._leases], offsets, "right") - 1
        places, total = np.zeros(len(offsets), np.int64), 0
        parts: list[tuple[NDArray[Any], int]] = []
        for owner in np.unique(owners[offsets >= 0]).tolist():
            mine = owners == owner
            start, end = int(offsets[mine].min()), int(ends[mine].max())
            lease = self._leases[owner] if owner >= 0 else None
            if lease is None or end > lease.offset + lease.nbytes:
                raise ReaderError("A worker named an image outside its batch's memory.")
            parts.append((np.asarray(lease)[start - lease.offset : end - lease.offset], total))
            places[mine] = offsets[mine] - start + total
            total += aligned(end - start)
        for row in np.flatnonzero(offsets < 0).tolist():
            parts.append((np.frombuffer(self._spilled[row] or b"", np.uint8), total))
            places[row] = total
            total += aligned(parts[-1][0].size)
        address = transfer.scratch(total)
        for part, place in parts:
            transfer.copy(part, address + place)
        return places + address
