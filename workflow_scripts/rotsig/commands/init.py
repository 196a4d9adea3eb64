"""`rotsig init`: copying the bundled config and profiles into the working directory."""

from collections.abc import Iterator
from pathlib import Path

from rotsig.config.loading import WORKFLOW_DIR
from rotsig.files import write_text_atomic


def copy_config_templates(config_path: Path) -> Iterator[str]:
    """Copy the default config to `config_path`, and the Snakemake profiles to ./profiles/.

    Yield an output line for each file. Existing files are not overwritten.
    """
    profiles = {path.relative_to(WORKFLOW_DIR): path for path in WORKFLOW_DIR.glob("profiles/*/*")}
    for destination, source in {config_path: WORKFLOW_DIR / "config.yaml", **profiles}.items():
        if destination.exists():
            yield f"Kept your {destination}"
        else:
            write_text_atomic(destination, source.read_text(encoding="utf-8"))
            yield f"Wrote {destination}"
