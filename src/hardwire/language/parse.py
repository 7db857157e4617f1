"""Parsing of expressions and rules into syntax trees whose nodes record their source location."""

import functools
import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import lark

from hardwire.errors import InputError, suggest_names

KEYWORDS = ("when", "always", "is", "not", "very", "sensible", "and", "or")
_MAX_LINE_LENGTH = 4000
_MAX_DEPTH = 150
_MAX_NUMBER_LENGTH = 40
_MAX_DECIMAL_EXPONENT = 38
_TO_ASCII = str.maketrans("−–“”‘’×", "--\"\"''*") | {0x2265: ">=", 0x2264: "<=", 0x2260: "!="}  # noqa: RUF001
"""Reverses the typographic substitutions of a word processor."""
_FINAL_PUNCTUATION = re.compile(r"""("(?:\\.|[^"\\])*"|'[^']*'|`[^`]*`|#.*)|[.;]\s*(?:#.*)?$""")
"""A period or semicolon that ends a rule. Group 1 matches quoted text and comments, which stay."""
_TERMINAL_DESCRIPTIONS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "WORD": "a value",
    "RELATION": "a comparison",
    "_ASSIGN": '"="',
    "COMMA": "a comma",
    "RPAR": '")"',
}


@dataclass(frozen=True)
class Node:
    """A syntax tree node. `kind` is an operator, "call", or "name", "number" or "word" (leaves)."""

    kind: str
    location: str
    children: tuple[Node, ...] = ()
    text: str = ""
    depth: int = 0

    def create_error(self, message: str) -> InputError:
        return InputError(f"{self.location}: {message}")


class ParsedRule(NamedTuple):
    """One line of advice. Each assignment is a pair of an output name and a value."""

    condition: Node
    assignments: tuple[tuple[Node, Node], ...]
    strength: float
    """1 for "sensible", 2 for "very sensible", negative with "not", and infinite for "always"."""


def parse_expression(text: str, location: str) -> Node:
    """Parse `text` as an expression. Error messages start with `location`, such as "`never`"."""
    node: Node = _parse_text(text, location, "expression")
    return node


def parse_rule(text: str, location: str) -> ParsedRule:
    """Parse `text` as one line of advice. Error messages start with `location`."""
    rule: ParsedRule = _parse_text(text, location, "rule")
    return rule


@functools.cache
def _get_parser() -> lark.Lark:
    return lark.Lark.open("grammar.lark", __file__, parser="lalr", start=["rule", "expression"])


def _parse_text(text: str, location: str, start_symbol: str) -> Any:
    if len(text) > _MAX_LINE_LENGTH:
        raise InputError(f"{location}: longer than the limit of {_MAX_LINE_LENGTH:,} characters.")
    text = text.translate(_TO_ASCII).replace("\n", " ")
    if start_symbol == "rule":
        text = _FINAL_PUNCTUATION.sub(r"\1", text)
    try:
        return _TreeBuilder(location).transform(_get_parser().parse(text, start_symbol))
    except lark.UnexpectedInput as error:
        offset, message = _diagnose_syntax_error(text, start_symbol, error)
        raise InputError(f"{location}, column {offset + 1}: {message}") from None
    except lark.exceptions.VisitError as error:
        raise error.orig_exc from None


def _diagnose_syntax_error(
    text: str, start_symbol: str, error: lark.UnexpectedInput
) -> tuple[int, str]:
    """Return the offset in `text` of the cause of `error`, and a message that describes it."""
    is_at_end = isinstance(error, lark.UnexpectedToken) and error.token.type == "$END"
    offset = len(text.rstrip()) if is_at_end else error.pos_in_stream or 0
    if re.search(r"\d,\d", text[max(offset - 2, 0) : offset + 2]):
        return offset, (
            "a number cannot contain a comma. Use a decimal point, as in 1.5, and no thousands "
            "separator."
        )
    if start_symbol == "rule" and "always" not in text.lower():
        # A misspelled "always" is parsed as an output name, so the parser fails one word later.
        previous_word = re.search(r",\s*([^\W\d]\w*)\s+$", text[:offset])
        if previous_word and re.match(r"[^\s=]+\s*=", text[offset:]):
            return previous_word.start(1), _describe_unexpected_token(previous_word[1], {"_ALWAYS"})
    prefix_parser: Any = _get_parser().parse_interactive(text[:offset], start_symbol)
    prefix_parser.exhaust_lexer()
    return offset, _describe_unexpected_token(text[offset:], prefix_parser.accepts())


def _describe_unexpected_token(remaining_text: str, accepted_terminals: set[str]) -> str:
    keywords = [
        keyword
        for keyword in KEYWORDS
        if {keyword.upper(), f"_{keyword.upper()}"} & accepted_terminals
    ]
    descriptions = [
        description
        for terminal, description in _TERMINAL_DESCRIPTIONS.items()
        if terminal in accepted_terminals
    ]
    expected = " or ".join([*descriptions, *(f'"{keyword}"' for keyword in keywords)]) or "the end"
    token = re.match(r"\w+|\S", remaining_text)
    if not token:
        return f"it ends too soon: expected {expected}."
    return f'expected {expected}, not "{token[0]}".{suggest_names(token[0], keywords)}'


@lark.v_args(inline=True)
class _TreeBuilder(lark.visitors.Transformer_NonRecursive[lark.Token, Any]):
    """Converts a Lark parse tree. Each public method is named by an alias in grammar.lark."""

    def __init__(self, location: str) -> None:
        super().__init__(visit_tokens=False)
        self._location = location

    def _create_node(
        self, kind: str, start: lark.Token | Node, *children: Node, text: str = ""
    ) -> Node:
        """Return a node that has the source location of `start`."""
        if isinstance(start, Node):
            location = start.location
        else:
            location = f"{self._location}, column {start.column}"
        depth = 1 + max((child.depth for child in children), default=0)
        node = Node(kind, location, children, text, depth)
        if depth > _MAX_DEPTH:
            raise node.create_error(f"nested deeper than the limit of {_MAX_DEPTH}.")
        return node

    def _create_leaf(self, kind: str, token: lark.Token) -> Node:
        text = token[1:-1] if token.type == "QUOTED" else str(token)
        return self._create_node(kind, token, text=re.sub(r'\\(["\\])', r"\1", text))

    def build_name(self, token: lark.Token) -> Node:
        return self._create_leaf("name", token)

    def build_word(self, token: lark.Token) -> Node:
        return self._create_leaf("word", token)

    def build_number(self, token: lark.Token) -> Node:
        node = self._create_leaf("number", token)
        exponent = token.lower().partition("e")[2] or "0"
        if len(token) > _MAX_NUMBER_LENGTH or abs(int(exponent)) > _MAX_DECIMAL_EXPONENT:
            raise node.create_error(f"{token} is beyond the range of a 32-bit float.")
        return node

    def build_call(self, name: lark.Token, *arguments: Node) -> Node:
        return self._create_node("call", name, *arguments, text=name.lower())

    def build_binary(self, left: Node, operator: lark.Token, right: Node) -> Node:
        return self._create_node(operator.replace("**", "^"), left, left, right)

    def build_unary(self, sign: lark.Token, operand: Node) -> Node:
        zero = self._create_node("number", sign, text="0")
        return self._create_node(str(sign), sign, zero, operand)

    def build_comparison(self, *items: Any) -> Node:
        """Convert a chain such as `a < b < c` to the conjunction `a < b and b < c`."""
        triples = zip(items[::2], items[1::2], items[2::2], strict=False)
        comparisons = (
            self._create_node(relation.replace("==", "="), left, left, right)
            for left, relation, right in triples
        )
        return functools.reduce(self.build_and, comparisons)

    def build_is(self, subject: Node, not_token: lark.Token | None, word: Node) -> Node:
        node = self._create_node("is", subject, subject, word)
        return self._create_node("not", node, node) if not_token else node

    def build_not(self, not_token: lark.Token, operand: Node) -> Node:
        return self._create_node("not", not_token, operand)

    def build_and(self, left: Node, right: Node) -> Node:
        return self._create_node("and", left, left, right)

    def build_or(self, left: Node, right: Node) -> Node:
        return self._create_node("or", left, left, right)

    def build_assignment(self, name: lark.Token, value: Node) -> tuple[Node, Node]:
        return self.build_name(name), value

    def build_assignments(self, *assignments: tuple[Node, Node]) -> tuple[tuple[Node, Node], ...]:
        return assignments

    def build_hard_rule(self, condition: Node, assignments: Any) -> ParsedRule:
        return ParsedRule(condition, assignments, math.inf)

    def build_soft_rule(
        self,
        condition: Node,
        assignments: Any,
        not_token: lark.Token | None,
        very_token: lark.Token | None,
    ) -> ParsedRule:
        if not_token:
            # "Not very sensible" is weaker than "not sensible".
            return ParsedRule(condition, assignments, -0.5 if very_token else -1)
        return ParsedRule(condition, assignments, 2 if very_token else 1)
