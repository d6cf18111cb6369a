"""Settings of the models and the vocabulary."""

from __future__ import annotations

import re
from typing import Literal

from pydantic import Field, field_validator

from group3d.config.fields import MAX_NAMES, Names, Settings

PROFILES = {
    "light": {
        "proposer": "HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
        "segmenter": "google/owlvit-base-patch32",
        "starter": "indoor",
        "appearance_model": "google/siglip2-base-patch16-224",
    },
    "full": {
        "proposer": "Qwen/Qwen3-VL-8B-Instruct",
        "segmenter": "facebook/sam3",
        "starter": "none",
        "appearance_model": "google/siglip2-base-patch16-224",
    },
}


class ModelSettings(Settings):
    """Models and names"""

    device: str = Field("auto", description="`auto` (CUDA if there is one), `cpu`, `cuda` or `cuda:N`")
    precision: Literal["auto", "fp32", "bf16"] = Field("auto", description="`auto`: bf16 where the hardware has it")
    threads: int = Field(0, ge=0, le=1024, description="CPU threads for the models and fusion. 0 takes every core")

    profile: Literal["light", "full"] = Field("light", description="Which models `auto` stands for")
    proposer: str = Field("auto", description="Names things: a hub name, a folder, `server` or `none`")
    segmenter: str = Field("auto", description="SAM 3, OWL-ViT, OWLv2 or Grounding DINO: a hub name or a folder")
    mask_model: str = Field("facebook/sam2.1-hiera-tiny", description="The SAM 2 that turns boxes into masks")
    appearance_model: str = Field(
        "auto",
        description="A SigLIP or CLIP that checks and names objects, or `none`, as `auto` is with `--masks`",
    )
    text_model: str = Field("google/owlvit-base-patch32", description="The OWL-ViT that groups names not in the table")
    query_model: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2", description="The sentence encoder for queries that are no plain name"
    )
    grouper: Literal["auto", "llm", "table"] = Field("auto", description="`auto`: the proposer if it is capable")
    min_mask_score: float = Field(0.0, ge=0, le=1, description="0 takes the segmenter's own threshold")
    server_url: str = Field("", description="An OpenAI-compatible server, such as `http://localhost:8000/v1`")
    server_model: str = Field("", description="The model's name on that server")
    server_timeout_s: float = Field(60.0, gt=0, le=3600, description="The longest wait for one answer")
    server_reasoning_effort: str = Field("", description="For a reasoning model, such as `none` or `low`. Else its own")
    server_requests: int = Field(4, ge=1, le=64, description="Requests under way at once")

    labels: Names = Field((), max_length=MAX_NAMES, description="A closed list: look for these only, and load no LLM")
    extra_labels: Names = Field((), max_length=MAX_NAMES, description="Names to look for besides all others")
    starter: Literal["auto", "indoor", "office", "lab", "warehouse", "none"] = Field(
        "auto", description="The shipped list of names to start from"
    )
    names_per_view: int = Field(5, ge=1, le=20, description="The most names that the proposer gives for one image")
    min_view_gain: float = Field(
        0.4, ge=0, le=1, description="On a CPU, views that add less are searched only in the node's spare time"
    )
    revisit_views: int = Field(128, ge=1, le=10_000, description="Recent keyframes that a new name is looked for in")

    @field_validator("server_url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        if url and not re.fullmatch(r"https?://[^\s@?#/][^\s@?#]*", url):
            raise ValueError("give http(s)://HOST/PATH with no password or query; the key goes in GROUP3D_API_KEY")
        return url

    def choice(self, role: Literal["proposer", "segmenter", "starter", "appearance_model"]) -> str:
        """The setting `role`, with `auto` resolved."""
        value: str = getattr(self, role)
        if value != "auto":
            return value
        if self.labels and role in ("proposer", "starter"):
            return "none"
        return "server" if role == "proposer" and self.server_url else PROFILES[self.profile][role]
