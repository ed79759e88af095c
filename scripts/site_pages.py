"""Hooks for MkDocs that add what docs/ links to elsewhere in the repository.

The pages link by paths in the repository, so that they can also be read there. On the site the
README is the first page, and each source file or folder that is linked to has a page of its own.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
# Code matches too, so that what looks like a link within it is passed over.
CODE_OR_LINK = re.compile(r"(?s)```.*?```|`[^`\n]*`|\]\((?P<path>[\w./-]+)(?P<anchor>#[^)]*)?\)")
LANGUAGES = {".cpp": "cpp", ".h": "cpp", ".c": "c", ".py": "python", ".yml": "yaml"}

# For each page of prose, by its path on the site, its file in the repository.
origins: dict[str, Path] = {}


def locate(path: Path) -> str:
    """The path on the site of a file in the repository."""
    if path == ROOT / "README.md":
        return "index.md"
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    name = path.relative_to(ROOT)
    # MkDocs leaves out names that start with a dot.
    return str(name) if path.suffix == ".md" else f"source/{name}.md".replace("/.", "/")


def find_target(page: Path, link: re.Match[str]) -> Path | None:
    """None for code, and for a broken link, which MkDocs then reports."""
    target = (page.parent / link["path"]).resolve() if link["path"] else None
    return target if target and target.exists() else None


def list_source(path: Path) -> str:
    if path.is_dir():
        body = "\n".join(f"- `{each.name}`" for each in sorted(path.iterdir()))
    else:
        body = f"````{LANGUAGES.get(path.suffix, 'text')}\n{path.read_text()}````"
    return f"---\nsearch: {{ exclude: true }}\n---\n# {path.relative_to(ROOT)}\n\n{body}\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    origins.clear()
    unread = [*ROOT.glob("*.md"), *DOCS.glob("*.md")]
    while unread:
        path = unread.pop()
        place = locate(path)
        if place in origins:
            continue
        if path.suffix == ".md":
            origins[place] = path
            links = CODE_OR_LINK.finditer(path.read_text())
            unread += filter(None, (find_target(path, link) for link in links))
        if not files.get_file_from_path(place):
            content = path.read_text() if path.suffix == ".md" else list_source(path)
            files.append(File.generated(config, place, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    place = page.file.src_uri

    def redirect(link: re.Match[str]) -> str:
        if not (target := find_target(origins[place], link)):
            return link[0]
        return f"]({os.path.relpath(locate(target), Path(place).parent)}{link['anchor'] or ''})"

    return CODE_OR_LINK.sub(redirect, markdown) if place in origins else markdown


def on_page_content(html: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """GitHub needs a backslash before a bar in a table's code. Python-Markdown would show it."""
    return re.sub(r"<td>.*?</td>", lambda cell: cell[0].replace("\\|", "|"), html)
