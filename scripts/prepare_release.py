"""Readies a checkout to be built into a release, whose page on PyPI has no files to link to.

It gives the project its URLs, and points the README's links at the tag in the repository.
Run it from the project's root: python -m scripts.prepare_release REPOSITORY_URL TAG
"""

import argparse
import re
from pathlib import Path

_RELATIVE_LINK = re.compile(r"(?P<image>!?)(?P<text>\[[^]]*])\((?![a-z]+:|#)(?P<target>[^)]+)\)")


def prepare(root: Path, repository: str, tag: str) -> None:
    """Raise `ValueError` before any write, unless the tag and the changelog have the version."""
    package, changes = (root / name for name in ("torch_tritonops/__init__.py", "CHANGELOG.md"))
    (version,) = re.findall(r'__version__ = "(.*)"', package.read_text())
    if tag != f"v{version}":
        raise ValueError(f"the tag is {tag}, but the package's version is {version}")
    if f"## {version}" not in changes.read_text().splitlines():
        raise ValueError(f"CHANGELOG.md has no section for {version}")
    project, readme = root / "pyproject.toml", root / "README.md"
    if "[project.urls]" in project.read_text():
        raise ValueError("this checkout has been prepared already")

    def absolute(link: re.Match[str]) -> str:
        view = "raw" if link["image"] else "blob"
        return f"{link['image']}{link['text']}({repository}/{view}/{tag}/{link['target']})"

    urls = {
        "Homepage": repository,
        "Documentation": f"{repository}/blob/{tag}/docs/index.md",
        "Changelog": f"{repository}/blob/{tag}/CHANGELOG.md",
        "Issues": f"{repository}/issues",
    }
    table = "".join(f'{label} = "{url}"\n' for label, url in urls.items())
    project.write_text(f"{project.read_text()}\n[project.urls]\n{table}")
    readme.write_text(_RELATIVE_LINK.sub(absolute, readme.read_text()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", help="the address of its page on GitHub")
    parser.add_argument("tag", help="such as v0.2.0")
    arguments = parser.parse_args()
    try:
        prepare(Path.cwd(), arguments.repository.removesuffix("/"), arguments.tag)
    except ValueError as error:
        parser.error(str(error))
