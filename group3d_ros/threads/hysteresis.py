"""A score that wavers about `min_score` while views come in must not make a marker or a keep-out zone blink."""

from __future__ import annotations

from dataclasses import replace

from group3d.snapshot import Snapshot

HOLD_S = 10.0
HOLD_SHARE = 0.5  # of min_score; an object that falls further goes at once


class Hysteresis:
    """It only delays, so a map at rest is published as it is saved."""

    def __init__(self) -> None:
        self._confirmed_s: dict[int, float] = {}
        """When each id was last confirmed."""
        self._given: tuple[Snapshot, set[int], Snapshot] | None = None

    def steadied(self, snapshot: Snapshot, min_score: float, now_s: float) -> Snapshot:
        """The same Snapshot again while nothing changes, as publishers go by that."""
        recent = {own_id: last_s for own_id, last_s in self._confirmed_s.items() if now_s - last_s < HOLD_S}
        held = {item.id for item in snapshot.candidates if item.id in recent and item.score >= HOLD_SHARE * min_score}
        self._confirmed_s = {own_id: recent[own_id] for own_id in held} | {item.id: now_s for item in snapshot.objects}
        if not self._given or self._given[:2] != (snapshot, held):
            objects = (*snapshot.objects, *(item for item in snapshot.candidates if item.id in held))
            candidates = tuple(item for item in snapshot.candidates if item.id not in held)
            self._given = snapshot, held, replace(snapshot, objects=objects, candidates=candidates)
        return self._given[2]
