"""PATH without its relative and empty entries, which would let a project stand in for `git` or an interpreter."""

import os


def absolute_folders(search_path: str) -> list[str]:
    return [folder for folder in search_path.split(":") if folder.startswith("/")]


def absolute_path(search_path: str) -> str:
    """Never empty, since an empty PATH means the working folder."""
    return ":".join(absolute_folders(search_path)) or os.defpath
