"""MkDocs hooks that add the README, the changelog, the licence and figures/ to the site.

Links in the sources are relative to the repository layout, so that they work on a code host.
The site has docs/ as its root, so `on_page_markdown` rewrites the links that cross that boundary.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
SITE_PATHS = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md", "LICENSE": "LICENSE.txt"}


def on_files(files, config):
    figures = {f"figures/{path.name}": f"figures/{path.name}" for path in ROOT.glob("figures/*")}
    for source, target in (SITE_PATHS | figures).items():
        files.append(File.generated(config, target, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown, page, config, files):
    is_outside_docs = page.file.src_uri in SITE_PATHS.values()
    parent_prefix = "" if is_outside_docs else "../" * (page.file.src_uri.count("/") + 1)

    def rewrite_link(match):
        path = match[1].removeprefix("docs/")
        return "](" + parent_prefix.removeprefix("../") + SITE_PATHS.get(path, path)

    return re.sub(rf"\]\({re.escape(parent_prefix)}([^)#]+)", rewrite_link, markdown)
