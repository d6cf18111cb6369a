"""The models that a Config asks for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

from group3d.config import Config
from group3d.config.depth import WINDOW_MODELS
from group3d.errors import ConfigError
from group3d.models.llm import LlmGrouper, LlmProposer
from group3d.models.protocols import AppearanceModel, Chat, Grouper, Proposer, Segmenter
from group3d.models.sentences import SentenceEncoder
from group3d.query.meaning import Encoder
from group3d.start_up import without_collection
from group3d.types import Array
from group3d.vocabulary.grouper import TableGrouper

_SAM3 = ("sam3", "sam3_video")
_OWL = ("owlvit", "owlv2")
_BOX_FINDERS = (*_OWL, "grounding-dino")


@dataclass(frozen=True)
class Models:
    segmenter: Segmenter
    proposer: Proposer | None = None
    grouper: Grouper = field(default_factory=TableGrouper)
    remote: bool = False
    """The proposer and the grouper wait on a server, so they can run beside the segmenter."""
    encoder: Encoder | None = None
    appearance: AppearanceModel | None = None
    searches_catalogue: bool = False
    """The segmenter opens an OpenEndedImage."""
    free_proposer: Callable[[], bool] | None = None
    """Of one that takes the segmenter's cores and much memory. Its questions wait for a pause."""
    is_slow: bool = False
    """They run on a CPU, and are spared the views that add little."""


@without_collection()
def load_models(config: Config) -> Models:
    """Downloads what is not on disk yet, with a progress bar."""
    from group3d.models.grounded_sam import GroundedSam, Sam2
    from group3d.models.grounding_dino import GroundingDino
    from group3d.models.loading import Runtime, quieten
    from group3d.models.local_chat import LocalChat
    from group3d.models.owl import Owl
    from group3d.models.sam3 import Sam3

    quieten()
    runtime, name = Runtime.of(config), config.choice("segmenter")
    owl = cache(lambda name: Owl(name, runtime))
    kind = _segmenter_kind(config)
    segmenter: Segmenter
    if kind in _SAM3:
        segmenter = Sam3(name, runtime, config.min_mask_score)
    else:
        finder = GroundingDino(name, runtime) if kind == "grounding-dino" else owl(name)
        segmenter = GroundedSam(finder, Sam2(config.mask_model, runtime), config.min_mask_score)

    def embed(names: Sequence[str]) -> Array:
        return owl(name if kind == "owlvit" else config.text_model).embed_names(names)

    chat = _chat(config, config.choice("proposer"))
    groups_alone = config.grouper == "llm" and config.server_url and config.choice("proposer") != "server"
    grouping_chat = _chat(config, "server") if groups_alone else chat  # a server for that alone need not see
    if config.grouper == "llm" and not grouping_chat:
        raise ConfigError("grouper llm needs a proposer or a server_url; set one, or use grouper table")
    by_llm = config.grouper == "llm" or (config.grouper == "auto" and chat and chat.capable)
    return Models(
        segmenter,
        LlmProposer(chat, config.names_per_view) if chat else None,
        LlmGrouper(grouping_chat) if grouping_chat and by_llm else TableGrouper(embed),
        remote=config.choice("proposer") == "server" or bool(groups_alone and not chat),
        encoder=SentenceEncoder(config.query_model),
        appearance=load_appearance_model(config),
        searches_catalogue=kind in _OWL,
        free_proposer=chat.free if isinstance(chat, LocalChat) and runtime.device.type == "cpu" else None,
        is_slow=runtime.device.type == "cpu",
    )


def load_appearance_model(config: Config) -> AppearanceModel | None:
    if not (name := _appearance_name(config)):
        return None
    from group3d.models.loading import Runtime, quieten
    from group3d.models.siglip import Siglip

    quieten()
    return Siglip(name, Runtime.of(config))


def _appearance_name(config: Config) -> str:
    name = config.choice("appearance_model")
    return "" if name == "none" or config.method == "paper" else name


def model_names(config: Config) -> list[str]:
    """Every model that this configuration may load, at the start or later. The segmenter is fetched to tell."""
    kind, proposer = _segmenter_kind(config), config.choice("proposer")
    names = [config.choice("segmenter"), config.query_model, _appearance_name(config)]
    if kind in _BOX_FINDERS:
        names.append(config.mask_model)
    if proposer not in ("none", "server"):
        names.append(proposer)
    grouped_by_llm = config.grouper == "llm" or (config.grouper == "auto" and proposer == "server")
    if kind != "owlvit" and not grouped_by_llm:
        names.append(config.text_model)
    if config.depth in WINDOW_MODELS:
        names += [config.window_weights(), config.metric_model]
    elif "/" in config.depth:
        names.append(config.depth)
    return list(dict.fromkeys(filter(None, names)))


def _segmenter_kind(config: Config) -> str:
    from transformers import AutoConfig

    from group3d.models.loading import pretrained

    name = config.choice("segmenter")
    kind = pretrained(AutoConfig, name).model_type
    if kind not in _SAM3 + _BOX_FINDERS:
        raise ConfigError(f"the segmenter {name} is a {kind} model; use SAM 3, OWL-ViT, OWLv2 or Grounding DINO")
    return kind


def _chat(config: Config, name: str) -> Chat | None:
    if name == "none":
        return None
    if name == "server":
        from group3d.models.server_chat import ServerChat

        return ServerChat(config)
    from group3d.models.loading import Runtime
    from group3d.models.local_chat import LocalChat

    return LocalChat(name, Runtime.of(config))
