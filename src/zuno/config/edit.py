"""Changing one setting in a file that a person wrote."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zuno.config import jsonc
from zuno.config.files import read_text, replace_text
from zuno.config.tree import Key, literal


def save_setting(file: Path, key_path: Sequence[str], value: Any) -> None:
    """Sets one value, creating the file and the objects above it if need be. All other text stays as written."""
    text = read_text(file) if file.exists() else ""
    newline = "\r\n" if "\r\n" in text else "\r" if "\r" in text and "\n" not in text else "\n"
    spans: jsonc.Spans = {}
    jsonc.parse(text, str(file), spans)
    if not spans:  # there are comments at most
        text += newline * (not text.endswith(("\n", "\r")) and bool(text.strip("\ufeff"))) + f"{{{newline}}}{newline}"
        jsonc.parse(text, str(file), spans)
    key: Key = tuple(key_path)
    while key not in spans:
        key, value = key[:-1], {key[-1]: value}
    start, end = spans[key]
    if len(key) < len(key_path) and text[start] == "{":
        text = _append(text, spans, key, literal(value)[1:-1], newline)
    else:
        text = text[:start] + literal(value) + text[end:]
    replace_text(file, text)


def _append(text: str, spans: jsonc.Spans, parent: Key, member: str, newline: str) -> str:
    """Adds a member last, since the order of permission rules matters."""
    start, end = spans[parent]
    last = max((span for key, span in spans.items() if key and key[:-1] == parent), default=None)
    place = len(text[: end - 1].rstrip())
    if newline[-1] in text[place:end] or "\r" in text[place:end]:
        place += len(text[place:end].replace("\r", "\n").partition("\n")[0])
        sibling = last and newline[-1] in text[start : last[0]]
        member = newline + (_indent(text, last[0]) if last and sibling else _indent(text, start) + "  ") + member
    elif last:
        member = f" {member}"
    if last and jsonc.next_token(text, last[1])[0] != ",":
        return f"{text[: last[1]]},{text[last[1] : place]}{member}{text[place:]}"
    return text[:place] + member + text[place:]


def _indent(text: str, position: int) -> str:
    line = text[:position].replace("\r", "\n").rpartition("\n")[2]
    return line[: len(line) - len(line.lstrip(" \t"))]
