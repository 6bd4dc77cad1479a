"""A MkDocs hook that gives the manual a page for each source file that it links to.

A link such as ../examples/ppo.py works in the repository, but leads out of the built site.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
LANGUAGES = {".py": "python", ".cu": "cuda", ".cuh": "cuda", ".yaml": "yaml", ".ipynb": "json"}
UPWARD_LINK = re.compile(r"(?<=\]\()\.\./[^)#\s]+(?=\))")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the pages of the linked sources."""
    linked = {
        source
        for page in files.documentation_pages()
        for link in UPWARD_LINK.findall(page.content_string)
        if (source := _source_of(link, page))
    }
    for source in sorted(linked):
        text = f"# {source}\n\n````{LANGUAGES[Path(source).suffix]}\n{(ROOT / source).read_text()}````\n"
        files.append(
            File.generated(config, _page_of(source), content=text, inclusion=InclusionLevel.NOT_IN_NAV)
        )
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Point the links at those pages. One to a missing file stays as it is, for MkDocs to report."""

    def redirected(link: re.Match[str]) -> str:
        source = _source_of(link[0], page.file)
        if source is None:
            return link[0]
        return posixpath.relpath(_page_of(source), posixpath.dirname(page.file.src_uri) or ".")

    return UPWARD_LINK.sub(redirected, markdown)


def _source_of(link: str, page: File) -> str | None:
    """The linked file's path from the repository's root, if it is a source file."""
    path = posixpath.normpath(posixpath.join("docs", posixpath.dirname(page.src_uri), link))
    return path if Path(path).suffix in LANGUAGES and (ROOT / path).is_file() else None


def _page_of(source: str) -> str:
    return f"source/{source}.md"
