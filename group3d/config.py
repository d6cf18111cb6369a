"""Every setting with its default, range and description. `--set`, ROS parameters and the docs derive from this."""

from __future__ import annotations

import difflib
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from group3d.errors import ConfigError
from group3d.labels import normalize_label

FusionStep = Literal[
    "linkage", "veto", "votes", "islands", "yaw", "floor", "hidden", "corners", "sightings", "duplicates"
]
PerceptionStep = Literal["novelty", "revisit", "unexplained", "contested"]

MAX_NAMES = 2_000
PROFILES = {
    "light": {
        "proposer": "HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
        "segmenter": "google/owlvit-base-patch32",
        "starter": "indoor",
    },
    "full": {"proposer": "Qwen/Qwen3-VL-8B-Instruct", "segmenter": "facebook/sam3", "starter": "none"},
}


def _items(value: Any) -> Any:
    """A list, or comma-separated text as a command line gives it. ROS writes an empty list as `[""]`."""
    if isinstance(value, str):
        value = value.strip("[]").split(",")
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return [item.strip() for item in value if item.strip()]
    return value


def _names(value: Any) -> Any:
    value = _items(value)
    return (
        [normalize_label(item) if isinstance(item, str) else item for item in value]
        if isinstance(value, list)
        else value
    )


def _pair(text: str) -> str:
    names = [normalize_label(name) for name in text.split("+")]
    if len(names) != 2 or not all(names) or names[0] == names[1]:
        raise ValueError("write two names joined by a plus, such as desk+table")
    return "+".join(names)


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Pairs = Annotated[tuple[Annotated[str, AfterValidator(_pair)], ...], BeforeValidator(_items)]


class Config(BaseModel):
    """Checked on construction: a bad setting raises ConfigError."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    device: str = Field("auto", description="`auto` (CUDA if there is one), `cpu`, `cuda` or `cuda:N`")
    precision: Literal["auto", "fp32", "bf16"] = Field("auto", description="`auto`: bf16 where the hardware has it")

    profile: Literal["light", "full"] = Field("light", description="Which models `auto` stands for")
    proposer: str = Field("auto", description="Names things: a hub name, a folder, `server` or `none`")
    segmenter: str = Field("auto", description="SAM 3, OWL-ViT, OWLv2 or Grounding DINO: a hub name or a folder")
    mask_model: str = Field("facebook/sam2.1-hiera-tiny", description="The SAM 2 that turns boxes into masks")
    text_model: str = Field("google/owlvit-base-patch32", description="The OWL-ViT that groups names not in the table")
    grouper: Literal["auto", "llm", "table"] = Field("auto", description="`auto`: the proposer if it is capable")
    min_mask_score: float = Field(0.0, ge=0, le=1, description="0 takes the segmenter's own threshold")
    server_url: str = Field("", description="An OpenAI-compatible server, such as `http://localhost:8000/v1`")
    server_model: str = Field("", description="The model's name on that server")
    server_timeout_s: float = Field(60.0, gt=0, le=3600, description="The longest wait for one answer")
    server_requests: int = Field(4, ge=1, le=64, description="Requests under way at once")

    labels: Names = Field((), max_length=MAX_NAMES, description="A closed list: look for these only, and load no LLM")
    extra_labels: Names = Field((), max_length=MAX_NAMES, description="Names to look for besides all others")
    starter: Literal["auto", "indoor", "none"] = Field("auto", description="The shipped list of names to start from")
    names_per_view: int = Field(5, ge=1, le=20, description="The most names that the proposer gives for one image")
    revisit_views: int = Field(128, ge=1, le=10_000, description="Recent keyframes that a new name is looked for in")
    pin_pairs: Pairs = Field((), description="Names that always share a group, such as `desk+table`")
    forbid_pairs: Pairs = Field((), description="Names that never share a group, such as `chair+sofa`")

    method: Literal["default", "paper"] = Field("default", description="Our fusion, or the published one")
    gate: Literal["groups", "label", "none"] = Field("groups", description="Which names may merge")
    voxel_size_m: float = Field(0.05, ge=0.01, le=0.5, description="Edge of the voxels in which overlap is counted")
    max_depth_m: float = Field(8.0, gt=0, le=30, description="Depth beyond this counts as missing")
    ignored_labels: Names = Field(("wall", "floor", "ceiling"), description="Names that never become objects")
    min_views: int = Field(2, ge=1, description="Sightings an object needs, once that many views have faced it")
    ablate: Annotated[tuple[FusionStep | PerceptionStep, ...], BeforeValidator(_items)] = Field(
        (), description="Steps of the default method to leave out, to measure their worth"
    )

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            if problem["type"] == "extra_forbidden":
                raise self.unknown(name) from None
            shown = "that" if name == "server_url" else repr(problem["input"])[:80]  # it may hold a password
            raise ConfigError(f"setting {name} cannot be {shown}: {problem['msg']}") from None

    @field_validator("server_url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        if url and not re.fullmatch(r"https?://[^\s@?#/][^\s@?#]*", url):
            raise ValueError("give http(s)://HOST/PATH with no password or query; the key goes in GROUP3D_API_KEY")
        return url

    def choice(self, role: Literal["proposer", "segmenter", "starter"]) -> str:
        """The setting `role`, with `auto` resolved."""
        value: str = getattr(self, role)
        if value != "auto":
            return value
        if self.labels and role != "segmenter":
            return "none"
        return "server" if role == "proposer" and self.server_url else PROFILES[self.profile][role]

    @classmethod
    def unknown(cls, name: str) -> ConfigError:
        close = difflib.get_close_matches(name, cls.model_fields, 1)
        fix = f"did you mean {close[0]}?" if close else "docs/settings.md lists them all"
        return ConfigError(f"unknown setting {name!r}; {fix}")


class NodeConfig(Config):
    """What the ROS node adds."""

    autostart: bool = Field(True, description="Configure and activate without a lifecycle manager")
    rectified: bool = Field(False, description="The images are rectified already, so CameraInfo's P holds")
    max_skew_s: float = Field(0.04, ge=0.01, le=1, description="The most that depth's stamp may differ from colour's")
    keyframe_distance_m: float = Field(0.2, ge=0, description="Movement that makes a keyframe")
    keyframe_angle_deg: float = Field(10.0, ge=0, le=180, description="Turn that makes a keyframe")
    queue_size: int = Field(24, ge=1, le=1000, description="Keyframes that may wait for the models")
    update_period_s: float = Field(1.0, ge=0.05, le=3600, description="Time between merges")
