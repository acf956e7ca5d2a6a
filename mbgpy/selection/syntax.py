"""R's expression syntax, read into a tree. No part of a formula ever reaches Python's `eval`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from mbgpy.errors import InputError

_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)L?
    |(?P<name>{_NAME})
    |`(?P<quoted>(?:\\.|[^`\\])*)`
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<operator>%in%|%%|%/%|\*\*|[<>=!]=|[-+*/:^~<>=!&|(),])
    |(?P<other>\S))""",
    re.VERBOSE | re.DOTALL,
)
_LOOSEST_FIRST = ("~", "|", "&", "!", "< > <= >= == !=", "+ -", "* /", "%in% %% %/%", ":", "sign", "^")
_BINDING = {operator: rank for rank, group in enumerate(_LOOSEST_FIRST, 1) for operator in group.split()}
_UNSPACED = {"/", ":", "^", "%%", "%/%"}


@dataclass(frozen=True)
class Node:
    """One part of an expression. `str` writes it as R does."""

    kind: Literal["number", "name", "text", "operator", "call", "keyword"]
    value: str
    """A literal, or the name of a column, operator, function or keyword. Brackets are the operator "("."""
    children: tuple["Node", ...] = ()

    def __str__(self) -> str:
        parts = [str(child) for child in self.children]
        match self.kind:
            case "number":
                return self.value
            case "name":
                return quote(self.value)
            case "text":
                return f"'{self.value}'" if '"' in self.value else f'"{self.value}"'
            case "call":
                return f"{self.value}({', '.join(parts)})"
            case "keyword":
                return f"{self.value} = {parts[0]}"
        if len(parts) == 1:
            return f"({parts[0]})" if self.value == "(" else self.value + parts[0]
        return (self.value if self.value in _UNSPACED else f" {self.value} ").join(parts)

    def names(self) -> Iterator[str]:
        """Every name used as a value."""
        pending = [self]
        while pending:
            node = pending.pop()
            pending.extend(reversed(node.children))
            if node.kind == "name":
                yield node.value


def quote(name: str) -> str:
    """A column's name as it must be written in a formula.

    Examples
    --------
    >>> quote("rain"), quote("rain (mm)")
    ('rain', '`rain (mm)`')
    """
    return name if re.fullmatch(_NAME, name) else "`" + re.sub(r"([`\\])", r"\\\1", name) + "`"


@contextmanager
def bounded_depth() -> Iterator[None]:
    """Refuse a formula whose tree is too deep to walk."""
    try:
        yield
    except RecursionError:
        raise InputError("The formula nests too deeply. Compute its parts as columns first.") from None


@bounded_depth()
def parse(text: str) -> Node:
    """The tree of an R expression.

    Examples
    --------
    >>> print(parse("y~I(a**2)+log( b,base=2 )"))
    y ~ I(a^2) + log(b, base = 2)
    """
    reader = _Reader(text)
    tree = reader.expression()
    reader.expect("")
    return tree


class _Reader:
    """A precedence-climbing parser."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = list(_TOKEN.finditer(text.rstrip()))
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        """The next token as typed; empty at the end."""
        token = self.tokens[self.position + ahead : self.position + ahead + 1]
        return token[0][0].strip().replace("**", "^") if token else ""

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.fault()

    def fault(self) -> InputError:
        place = "it ends too soon"
        if self.peek():
            place = f"{self.peek()!r} cannot follow {self.text[: self.tokens[self.position].start()]!r}"
        return InputError(
            f"Cannot read the formula {self.text!r}: {place}. Write it as in R, such as "
            "y ~ a + factor(b), and put a name with spaces or symbols between backticks."
        )

    def expression(self, binding: int = 0) -> Node:
        left = self.operand()
        while (operator := self.peek()) not in ("!", "sign") and _BINDING.get(operator, 0) > binding:
            self.position += 1
            right = self.expression(_BINDING[operator] - (operator == "^"))  # ^ groups from the right
            left = Node("operator", operator, (left, right))
        return left

    def operand(self) -> Node:
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            return Node("operator", "(", (inner,))
        for operator, rank in (("-", "sign"), ("+", "sign"), ("!", "!"), ("~", "~")):
            if self.accept(operator):
                return Node("operator", operator, (self.expression(_BINDING[rank]),))
        if not self.peek() or self.tokens[self.position].lastgroup in ("operator", "other"):
            raise self.fault()
        token = self.tokens[self.position]
        self.position += 1
        match token.lastgroup:
            case "number":
                return Node("number", token["number"])
            case "text":
                return Node("text", token["text"][1:-1])
            case "quoted":
                return Node("name", re.sub(r"\\(.)", r"\1", token["quoted"]))
        if self.accept("("):
            return Node("call", token["name"], tuple(self.arguments()))
        return Node("name", token["name"])

    def arguments(self) -> Iterator[Node]:
        while not self.accept(")"):
            if self.peek(1) == "=":
                keyword = self.peek()
                self.position += 2
                yield Node("keyword", keyword, (self.expression(),))
            else:
                yield self.expression()
            if self.peek() != ")":
                self.expect(",")
