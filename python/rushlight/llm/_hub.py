"""Fetches a model from the Hugging Face hub into the cache that all its clients share.

A model that is already there starts without a request, and so without the client, which is slow to
import. It stays at that revision until `hf download` fetches a later one.
"""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from glob import escape
from pathlib import Path

from .._errors import Error
from . import _model_files as files

_NAME = re.compile(
    r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)(:(?P<tag>[\w-]+)|(?P<file>(/\w[^/]*)+\.gguf))?",
    re.ASCII,
)


@dataclass(frozen=True)
class HubName:
    """`owner/name`, `owner/name/file.gguf`, or `owner/name:Q8_0` for the file that ends so."""

    repository: str
    file: str
    tag: str

    @staticmethod
    def parse(model: str) -> "HubName | None":
        name = _NAME.fullmatch(model)
        if not name or name["repository"].endswith((".gguf", ".rush", ".mlir", ".safetensors")):
            return None
        if name["file"] and "/" not in name["repository"]:
            return None
        return HubName(name["repository"], (name["file"] or "")[1:], name["tag"] or "")


def fetch(name: HubName, report: Callable[[str], None]) -> Path:
    """Gives the folder or the GGUF file."""
    try:
        from huggingface_hub.constants import HF_HUB_CACHE
    except ImportError:
        raise Error(
            f"there is no file or folder '{name.repository}', and the hub needs a package that is "
            "not installed: pip install 'rushlight[llm]'"
        ) from None
    cache = Path(HF_HUB_CACHE, "--".join(["models", *name.repository.split("/")]))
    snapshot = _find_snapshot(cache)
    listing = snapshot and _read_listing(name, snapshot)
    if not snapshot or not listing or _list_missing(name, listing, snapshot):
        snapshot, listing = _download(name, cache, report)
    return snapshot / _choose_gguf(name, listing)


def _find_snapshot(cache: Path) -> Path | None:
    branch = cache / "refs" / "main"
    return cache / "snapshots" / branch.read_text().strip() if branch.is_file() else None


def _read_listing(name: HubName, snapshot: Path) -> list[str] | None:
    """The names of the repository's files, which the client notes when it downloads any."""
    if name.file and (snapshot / name.file).is_file():
        return files.list_gguf_parts(name.file)
    try:
        tree = snapshot.parents[1] / "trees" / f"{snapshot.name}.json"
        return list(json.loads(tree.read_bytes())["files"])
    except (OSError, ValueError, KeyError):
        return None


def _choose_gguf(name: HubName, listing: Collection[str]) -> str:
    """Empty if the model is the folder."""
    if name.file:
        if name.file not in listing:
            others = ", ".join(file for file in listing if file.endswith(".gguf")) or "none"
            raise Error(f"{name.repository} has no '{name.file}'; its GGUF files: {others}")
        return name.file
    has_gguf = any(file.endswith(".gguf") for file in listing)
    has_checkpoint = any(file in listing for file in files.CHECKPOINTS)
    if not name.tag and "config.json" in listing and (has_checkpoint or not has_gguf):
        return ""
    return files.choose_gguf(name.repository, listing, name.tag)


def _list_missing(name: HubName, listing: Collection[str], snapshot: Path | None) -> list[str]:
    """What to download next. The small files come first, as they may rule out the rest."""

    def keep_missing(names: list[str]) -> list[str]:
        listed = (file for file in names if file in listing)
        return [file for file in listed if not snapshot or not (snapshot / file).is_file()]

    if gguf := _choose_gguf(name, listing):
        return keep_missing(files.list_gguf_parts(gguf))
    checkpoint = files.choose_checkpoint(name.repository, listing)
    index = [checkpoint] if checkpoint.endswith(".json") else []
    if (missing := keep_missing(files.list_settings(listing) + index)) or not snapshot:
        return missing
    files.require_floats(snapshot / "config.json")
    return keep_missing(files.list_shards(snapshot / checkpoint))


def _download(name: HubName, cache: Path, report: Callable[[str], None]) -> tuple[Path, list[str]]:
    from huggingface_hub import HfApi, errors, snapshot_download

    repository = name.repository
    try:
        listing = HfApi().list_repo_files(repository)
        # Even with nothing missing, one download is needed for the client to note the listing.
        wanted = _list_missing(name, listing, None)
        for _ in ("settings", "weights"):
            report(f"downloading {repository}")
            patterns = [escape(file) for file in wanted]
            snapshot = Path(snapshot_download(repository, allow_patterns=patterns))
            if not (wanted := _list_missing(name, listing, snapshot)):
                return snapshot, listing
        raise Error(f"the download of {repository} did not bring {wanted[0]}")
    except errors.GatedRepoError:
        reason = (
            f"{repository} is gated: ask for access at https://huggingface.co/{repository}, then "
            "run 'hf auth login' or set HF_TOKEN"
        )
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        reason = (
            f"there is no file or folder '{repository}', and no such model on the hub; a private "
            "one needs 'hf auth login' or HF_TOKEN"
        )
    except (OSError, errors.HTTPError) as error:  # type: ignore[attr-defined]
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        reason = f"there is no file or folder '{repository}', and downloading it failed: {cause}"
    # Another program may have fetched the model, and left no listing.
    held = _find_snapshot(cache)
    if held and not _read_listing(name, held):
        listing = files.list_folder(held)
        if any(file in files.CHECKPOINTS or file.endswith(".gguf") for file in listing):
            return held, listing
    raise Error(reason)
