"""`group3d download`: the models, for a robot that will be offline."""

from __future__ import annotations

from group3d.cli import options


def download(
    profile: options.Profile = None,
    depth: options.Depth = None,
    config: options.SettingsFile = None,
    settings: options.Settings = None,
) -> None:
    """Fetch every model that these settings need, and say where each lies."""
    from group3d.cli.settings import gather_config
    from group3d.models.hub import model_folder
    from group3d.models.stack import model_names

    for name in model_names(gather_config(config, settings or [], profile=profile, depth=depth)):
        print(f"{name}: {model_folder(name)}")
