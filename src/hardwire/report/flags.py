"""Conversion of the Python keywords in a message to command-line flags.

A message names an option as Python callers write it, between backticks: `overwrite`,
`time_unit="us"`, `safe={"pump": SYMBOL}`. The command and the HTML report show it as a flag.
"""

import ast
import re
import shlex

lazy from hardwire.config.options import OPTION_SPECS

# A user's name is quoted, so a backtick in a string or directly after a quote is not a delimiter.
_KEYWORD_ARGUMENT = re.compile(r"""(?<!")`([a-z_]+)(?:=((?:'[^'\n]*'|"[^"\n]*"|[^`\n])++))?`""")
_COMMAND_KEYWORDS = (
    "out", "name", "overwrite", "to", "adaptive", "triplicate", "handover", "never", "on",
    "exports", "at", "ahead", "difficulty", "starts", "repeats",
)  # fmt: skip
"""The keywords of single commands, which are not in the option table."""


def convert_keywords_to_flags(message: str) -> str:
    """Return `message` with each keyword argument between backticks in command-line syntax."""
    return _KEYWORD_ARGUMENT.sub(_format_flag, message)


def _format_flag(match: re.Match[str]) -> str:
    keyword, value_text = match.groups()
    if keyword not in OPTION_SPECS and keyword not in _COMMAND_KEYWORDS:
        return match[0]
    flag = f"--{keyword.replace('_', '-')}"
    if value_text in (None, "True"):
        return flag
    try:
        value = ast.parse(value_text, mode="eval").body
    except SyntaxError:
        return f"{flag} {value_text}"
    if isinstance(value, ast.Dict):
        items = zip(value.keys, value.values, strict=True)
        arguments = [f"{_format_value(key)}={_format_value(item)}" for key, item in items if key]
    else:
        arguments = [_format_value(value)]
    return " ".join(f"{flag} {_quote_argument(argument)}" for argument in arguments)


def _format_value(node: ast.expr) -> str:
    match node:
        case ast.Tuple(items):
            return ":".join(map(_format_value, items))
        case ast.List(items):
            return ",".join(map(_format_value, items))
        case ast.Constant(str(text)):
            return text
    return ast.unparse(node)


def _quote_argument(argument: str) -> str:
    """Quote for a shell, preferring the double quotes that Windows also accepts."""
    if re.fullmatch(r"[\w@%+=:./-][\w@%+=:,./-]*", argument):
        return argument
    return shlex.quote(argument) if re.search(r'["$`!]', argument) else f'"{argument}"'
