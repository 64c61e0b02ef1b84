"""Backslashes in a JSON string, which a model may have meant as they stand."""

import json
import re

_UNICODE = r"(?:\\u[0-9a-fA-F]{4})++"
_VALID = re.compile(rf"""{_UNICODE}|\\["\\/bfnrt']""")
_INVALID = re.compile(r"\\(?!\$\{)")  # `\${1}` is the plan format's own escape
_LATEX_N = r"(?:u|e|eq|abla|ot|otin|eg|ewline)(?![A-Za-z])"
_MEANT = re.compile(
    rf"""{_UNICODE}|\\["\\/']|(?:\\r)?\\n(?!{_LATEX_N})(?:\\t)*+|\\[rt](?![A-Za-z\\])"""
)
_PATH_OR_MEANT = re.compile(
    rf"(?P<path>(?:^\\)?(?:\\[\w.$-]{{2,}}+(?: [\w.$()-]++)*+)++)|{_MEANT.pattern}"
)
_DRIVE = re.compile(r"(?<=\b[A-Za-z]:)")


def unescape(written: str) -> str:
    r"""The text between a string's quotes.

    One escape that JSON does not have shows that backslashes were not doubled. Then `\t` in
    `C:\data\table` or `\times` stays as written, and `\n` breaks a line only outside such words.
    """
    if not _INVALID.search(_VALID.sub("", written)):
        return _VALID.sub(_decoded, written)
    return _PATH_OR_MEANT.sub(_decoded_unless_path, written)


def _decoded_unless_path(piece: re.Match[str]) -> str:
    if not piece["path"]:
        return _decoded(piece)
    if _DRIVE.match(piece.string, piece.start()) or "\\" in _VALID.sub("", piece[0]):
        return re.sub(_UNICODE, _decoded, piece[0])
    return _MEANT.sub(_decoded, piece[0])


def _decoded(escape: re.Match[str]) -> str:
    return "'" if escape[0] == "\\'" else str(json.loads(f'"{escape[0]}"'))
