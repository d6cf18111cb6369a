"""Settings of the map."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from group3d.config.fields import Names, Pairs, Settings, words

FusionStep = Literal[
    "smears", "rows", "linkage", "veto", "votes", "islands", "yaw", "floor", "hidden", "corners", "legs", "sightings",
    "duplicates", "changes",
]  # fmt: skip
PerceptionStep = Literal["novelty", "revisit", "catalogue", "unexplained", "contested", "unclear"]


class MapSettings(Settings):
    """The map"""

    pin_pairs: Pairs = Field((), description="Names that always share a group, such as `desk+table`")
    forbid_pairs: Pairs = Field((), description="Names that never share a group, such as `chair+sofa`")

    method: Literal["default", "paper"] = Field("default", description="Our fusion, or the published one")
    gate: Literal["groups", "label", "none"] = Field("groups", description="Which names may merge")
    voxel_size_m: float = Field(0.05, ge=0.01, le=0.5, description="Edge of the voxels in which overlap is counted")
    max_depth_m: float = Field(8.0, gt=0, le=30, description="Depth beyond this counts as missing")
    ignored_labels: Names = Field(
        ("wall", "floor", "ceiling", "person", "man", "woman", "child", "boy", "girl", "human"),
        description="Names that never become objects, unless `labels` or `extra_labels` has them",
    )
    min_score: float = Field(0.5, ge=0, le=1, description="The score that confirms an object. The rest are candidates")
    min_views: int = Field(
        2, ge=1, le=1000, description="Viewpoints that must detect even a candidate, once that many have faced it"
    )
    max_keyframes: int = Field(1500, ge=8, le=20_000, description="The memory budget")
    robot_radius_m: float = Field(0.3, ge=0, le=1.5, description="The room that an approach pose needs around it")
    approach_gap_m: float = Field(0.3, ge=0, le=5, description="Wanted between the robot and the object that it faces")
    ablate: Annotated[tuple[FusionStep | PerceptionStep, ...], BeforeValidator(words)] = Field(
        (), description="Steps of the default method to leave out, to measure their worth"
    )

    def uses(self, step: FusionStep | PerceptionStep) -> bool:
        """The paper's method has none of these steps."""
        return self.method == "default" and step not in self.ablate

    @property
    def least_score(self) -> float:
        """The paper's method publishes all that it finds."""
        return self.min_score if self.method == "default" else 0.0
