"""MkDocs hooks that bring files from outside docs/ into the site.

The manual is also read in the repository, where a page can link to `../CHANGELOG.md` or `../examples/train.py`. MkDocs
knows only the files in docs/. These hooks therefore add a page for each such file, and point the links at that page.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parent.parent
TOP_LEVEL_PAGES = {"CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"}
LINK_OUT_OF_DOCS = re.compile(r"(?<=\]\()\.\./([^)#]+)")


def page_for(path):
    return TOP_LEVEL_PAGES.get(path, f"source/{path}.md")


def on_files(files, config):
    linked = {path for page in files.documentation_pages() for path in LINK_OUT_OF_DOCS.findall(page.content_string)}
    for path in sorted(linked - TOP_LEVEL_PAGES.keys()):
        language = "python" if path.endswith(".py") else "text"
        listing = f"---\nsearch: {{exclude: true}}\n---\n# {path}\n\n````{language}\n{(ROOT / path).read_text()}````\n"
        files.append(File.generated(config, page_for(path), content=listing, inclusion=InclusionLevel.NOT_IN_NAV))
    for path, page in TOP_LEVEL_PAGES.items():
        text = (ROOT / path).read_text().replace("](docs/", "](")
        for other in TOP_LEVEL_PAGES:
            text = text.replace(f"]({other}", f"](../{other}")
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown, **_):
    return LINK_OUT_OF_DOCS.sub(lambda link: page_for(link[1]), markdown)
