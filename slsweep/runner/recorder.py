"""Buffers results and checkpoints, and writes them from a thread, so that the driver keeps its workers fed."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from slsweep.runner.groups import Group
from slsweep.store.checkpoints import Checkpoints, Saved
from slsweep.store.columns import Block, BlockBuilder
from slsweep.store.writer import Variant, Writer

FLUSH_SECONDS = (2.0, 15.0)
"""The least and most time between writes. Within these, writing takes a fiftieth of the time."""
_FLUSH_BYTES = 2**26
_BEFORE_GROUP = "--"


@dataclass
class _Buffer:
    results: list[tuple[Variant, Block]] = field(default_factory=list)
    states: dict[str, dict[tuple[int, int], Saved]] = field(default_factory=dict)
    finished: list[str] = field(default_factory=list)
    nbytes: int = 0


class Recorder:
    """Takes what the schedule delivers, and writes it to the store every few seconds."""

    def __init__(self, writer: Writer, groups: Sequence[Mapping[int, Group]]) -> None:
        self._groups = groups
        self._writer, self._checkpoints = writer, Checkpoints(writer.tree.place)
        self._checkpoints.discard_foreign()
        self._buffer = _Buffer()
        self._begun: dict[tuple[int, int], str] = {}
        self.checkpointed: set[str] = set()
        """The unfinished units for which this run has saved a state."""
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._due = monotonic() + FLUSH_SECONDS[0]

    def resume(self, variant: int, remaining: NDArray[np.intp]) -> dict[int, dict[int, Saved]]:
        """Return the usable checkpoints of a variant's remaining units."""
        begun, chosen = {}, self._writer.variants[variant]
        for name in self._checkpoints.units():
            if (point := self._writer.point_of(chosen, name.partition(_BEFORE_GROUP)[0])) is None:
                continue
            if point not in remaining or name != self._name(variant, point):
                self._checkpoints.discard([name])
            elif states := self._checkpoints.load(name, chosen.settings.max_sweeps):
                begun[point], self._begun[variant, point] = states, name
        return begun

    def _name(self, variant: int, unit: int) -> str:
        """Return the name of a unit's checkpoints. That of a group also says which points are in it."""
        chosen = self._writer.variants[variant]
        name = self._writer.unit_name(chosen, unit)
        if group := self._groups[variant].get(unit):
            return f"{name}{_BEFORE_GROUP}{group.identity}"
        return name

    def results(self, variant: int, block: Block) -> None:
        """Keep finished results for the next write, and mark their checkpoints to be discarded after it."""
        self._keep(variant, block)
        if self._begun:
            for name in filter(None, (self._begun.pop((variant, point), None) for point in block.points.tolist())):
                self._buffer.states.pop(name, None)
                self._buffer.finished.append(name)
                self.checkpointed.discard(name)

    def failure(self, variant: int, points: list[int], error: str) -> None:
        """Mark points as failed. Their checkpoints stay, since the cause may be mended."""
        rows = BlockBuilder(self._writer.variants[variant].settings, self._writer.sweep.family, len(points))
        for point in points:
            rows.fail(point, error)
        self._keep(variant, rows.block())

    def _keep(self, variant: int, block: Block) -> None:
        self._buffer.results.append((self._writer.variants[variant], block))
        self._buffer.nbytes += block.nbytes

    def checkpoint(self, variant: int, point: int, states: dict[int, Saved]) -> None:
        """Keep the latest state of each of a unit's shards for the next write."""
        chosen = self._writer.variants[variant]
        name = self._begun[variant, point] = self._begun.get((variant, point)) or self._name(variant, point)
        for shard, saved in states.items():
            self._buffer.states.setdefault(name, {})[shard, chosen.settings.max_sweeps] = saved
            self._buffer.nbytes += saved.file.size
            self.checkpointed.add(name)

    def poll(self) -> None:
        """Start a write if one is due, and raise the error of the last. It waits only if the store falls behind."""
        if self._writing and (self._writing.done() or self._buffer.nbytes > 2 * _FLUSH_BYTES):
            self._finish_writing()
        if not self._writing and (monotonic() > self._due or self._buffer.nbytes > _FLUSH_BYTES):
            self._start_writing()

    def flush(self) -> None:
        self._finish_writing()
        self._start_writing()
        self._finish_writing()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._thread.shutdown()

    def _start_writing(self) -> None:
        buffer, self._buffer = self._buffer, _Buffer()
        self._writing = self._thread.submit(self._write, buffer)

    def _finish_writing(self) -> None:
        """A write that failed stays in place, so nothing more is written after it."""
        if self._writing:
            self._writing.result()
            self._writing = None

    def _write(self, buffer: _Buffer) -> None:
        """Write the buffered results, and only then discard their checkpoints and save the new ones.

        The next write is put off by 50 times the time that this one took, within limits, so that writing takes about 2%
        of a run.
        """
        started = monotonic()
        if buffer.results:
            self._writer.write(buffer.results)
        self._checkpoints.discard(buffer.finished)
        self._checkpoints.save(
            {(name, *key): saved for name, states in buffer.states.items() for key, saved in states.items()}
        )
        self._due = monotonic() + float(np.clip(50 * (monotonic() - started), *FLUSH_SECONDS))
