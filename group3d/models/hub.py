"""Where a model's files are: in the user's folder, or in the Hugging Face cache, which fetches what it lacks."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from huggingface_hub import constants, snapshot_download
from huggingface_hub.errors import GatedRepoError
from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

from group3d.errors import ModelError, first_line

REVISIONS = {
    "HuggingFaceTB/SmolVLM2-500M-Video-Instruct": "4cde9d208e19519c36917aa170fffc7e381aa0ad",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
"""Of the default models. Once such a revision is on disk, the hub is not asked again."""
_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "model*.safetensors"]  # no pickle and no code
_LONGEST_TIMEOUT_S = 86_400  # httpcore2 cannot connect with one over 24 days, which people set to mean none


class _DelayedBar(tqdm):  # type: ignore[misc]
    """Shows only when something is downloaded."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options, delay=2)  # type: ignore[no-untyped-call]


def model_folder(name: str) -> Path:
    """The whole model, or ModelError. Given a hub name, transformers would do without a file that fails to arrive."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if name.startswith(("/", ".", "~")):
        raise ModelError(f"there is no model folder {folder}; check the path, or give a hub name")
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT_S)
    try:
        snapshot = snapshot_download(
            name, revision=REVISIONS.get(name), allow_patterns=_FILES, ignore_patterns="*/*", tqdm_class=_DelayedBar
        )
    except GatedRepoError as error:
        fix = f"accept its licence at https://huggingface.co/{name}, then run `hf auth login`"
        raise ModelError(f"{name} is gated; {fix}") from error
    except Exception as error:
        fix = "check the name and the network, or run `group3d download` where there is one"
        raise ModelError(f"cannot load {name}: {first_line(error)}; {fix}") from error
    return Path(snapshot)
