"""Reads saver_output.c as data. Nothing in it is compiled or run.

Saver writes straight-line C: declarations with initialisers, an `fread` for each buffer, and calls
to QNN's interface. Other statements are skipped, unless they could change what a call is given.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<skipped> //.* | /\*[\s\S]*?(?:\*/|\Z) | \#(?:.*\\\n)*.* )
      | (?P<kept>
            # Saver does not escape a name, so a quote ends one only before one of these.
            ".*?"(?=\s*(?:[,;)}"]|/[/*]))
          | '\\?.'
          | (?:0[xX][0-9a-fA-F]+ | \.?\d+\.?\d*(?:[eE][-+]?\d+)?)[a-zA-Z]*
          | \w+ | [=!<>]= | \S
        ))""",
    re.VERBOSE,
)
_CONDITIONAL = re.compile(r"#\s*(if|el)")
_CONTROL = {"if", "else", "for", "while", "do", "switch", "case", "goto", "return", "?", "&", "|"}
_CHANGES_DATA = {"fseek", "rewind", "memcpy", "memmove", "memset"}
_CONSTANTS = {"NULL": None, "true": 1, "false": 0, "inf": float("inf"), "nan": float("nan")}
_DEEPEST_VALUE = 16


class SourceError(Exception):
    """The C is not as Saver writes it."""


@dataclass(eq=False)
class Braces:
    """An array or a structure."""

    items: list[Any] = field(default_factory=list)
    named: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Storage:
    """A variable without an initialiser: a handle, or a buffer that `fread` may fill."""

    bytes_read: range | None = None
    """Where in the data file it was read from."""


class Member(NamedTuple):
    """Such as `tensor.v1.id`, which is known only when the program runs."""

    owner: Any


class Unknown(NamedTuple):
    """A name from QNN's headers, or an expression."""

    text: str


class Call(NamedTuple):
    function: str
    arguments: list[Any]
    line: int


class _Statement(NamedTuple):
    tokens: list[str]
    line: int
    depth: int
    """How many blocks it is in."""


class Source:
    def __init__(self, text: str, functions: Container[str]) -> None:
        """Gathers the calls to those `functions` of the interface."""
        self.calls: list[Call] = []
        self.data_file: str | None = None
        self.data_bytes = 0
        """How many bytes of the data file it reads."""
        self._functions = functions
        self._variables: dict[str, Any] = dict(_CONSTANTS)
        self._stream = ""
        self._depth = 0
        for statement in _statements(text):
            try:
                self._take(statement)
            except SourceError as error:
                raise SourceError(f"line {statement.line} {error}") from None

    def _take(self, statement: _Statement) -> None:
        tokens = statement.tokens
        calls = [
            at
            for at, token in enumerate(tokens)
            if token == "fread" or (token in self._functions and tokens[at - 1] == ".")
        ]
        if calls:
            self._call(statement, calls)
        elif name := _declared_name(tokens):
            self._declare(name, statement)
        elif _CHANGES_DATA.intersection(tokens) or self._assigns_to_data(tokens):
            raise SourceError("changes recorded data, and only running it would show how")

    def _assigns_to_data(self, tokens: list[str]) -> bool:
        left = tokens[: tokens.index("=")] if "=" in tokens else []
        return any(isinstance(self._variables.get(name), Braces | Storage) for name in left)

    def _declare(self, name: str, statement: _Statement) -> None:
        tokens = statement.tokens
        if "=" not in tokens:
            self._variables[name] = Storage()
            return
        value = tokens[tokens.index("=") + 1 :]
        match value:
            case ["fopen", "(", file, ",", '"rb"', ")"] if self.data_file is None:
                self.data_file, self._stream, self._depth = file[1:-1], name, statement.depth
            case ["{", *_] | [_]:
                self._variables[name] = _Values(value, self._variables).whole()
            case _:
                self._variables[name] = Unknown(name)

    def _call(self, statement: _Statement, calls: list[int]) -> None:
        tokens, at = statement.tokens, calls[0]
        function = tokens[at]
        if self.data_file is None:
            raise SourceError(f"calls {function} before any data file is opened")
        if len(calls) > 1 or statement.depth != self._depth or _CONTROL.intersection(tokens[:at]):
            raise SourceError(f"calls {function} in a branch or a loop")
        arguments = _Values(tokens[at + 1 :], self._variables).arguments()
        if function != "fread":
            self.calls.append(Call(function, arguments, statement.line))
            return
        match arguments:
            case [Storage() as buffer, int(size), int(count), Unknown(self._stream)] if (
                min(size, count) >= 0
            ):
                buffer.bytes_read = range(self.data_bytes, self.data_bytes + size * count)
                self.data_bytes += size * count
            case _:
                raise SourceError(f"does not read a buffer of a fixed size from {self.data_file}")


def _declared_name(tokens: list[str]) -> str | None:
    """A declaration starts with two or more words, and stars."""
    words = []
    for token in tokens:
        if token in ("=", "["):
            break
        if token in _CONTROL or not (token.isidentifier() or token == "*"):
            return None
        if token != "*":
            words.append(token)
    return words[-1] if len(words) > 1 else None


def _statements(text: str) -> Iterator[_Statement]:
    tokens: list[str] = []
    line, counted = 1, 0
    blocks = brackets = 0
    for match in _TOKEN.finditer(text.rstrip()):
        token = match["kept"]
        if not tokens:
            start = match.start(match.lastgroup or 0)
            line, counted = line + text.count("\n", counted, start), start
        if token is None:
            if _CONDITIONAL.match(match["skipped"]):
                raise SourceError(f"line {line} has a condition for the preprocessor")
        elif token == "(" or (token == "{" and (brackets or tokens[-1:] == ["="])):
            brackets += 1
            tokens.append(token)
        elif brackets or token not in ";{}":
            brackets -= bool(brackets) and token in ")}"
            tokens.append(token)
        else:
            yield _Statement(tokens, line, blocks)
            tokens = []
            blocks += (token == "{") - (token == "}")
    if tokens:
        raise SourceError(f"line {line} starts a statement that does not end, so it is cut short")


class _Values:
    """Reads literals, variables and lists of them. Casts and `&` are dropped."""

    def __init__(self, tokens: list[str], variables: dict[str, Any]) -> None:
        self._rest = [*reversed(tokens)]
        self._variables = variables

    def whole(self) -> Any:
        value = self._value(0)
        if self._rest:
            raise SourceError(f"has '{self._rest[-1]}' after a value")
        return value

    def arguments(self) -> list[Any]:
        self._expect("(")
        return self._list(")", 0).items

    def _next(self) -> str:
        if not self._rest:
            raise SourceError("ends inside a value")
        return self._rest.pop()

    def _skip(self, token: str) -> bool:
        found = self._rest[-1:] == [token]
        if found:
            self._rest.pop()
        return found

    def _expect(self, token: str) -> None:
        if (found := self._next()) != token:
            raise SourceError(f"has '{found}' where '{token}' belongs")

    def _list(self, end: str, depth: int) -> Braces:
        braces = Braces()
        while not self._skip(end):
            if self._skip("."):
                name = self._next()
                self._expect("=")
                braces.named[name] = self._value(depth + 1)
            else:
                braces.items.append(self._value(depth + 1))
            if not self._skip(","):
                self._expect(end)
                break
        return braces

    def _value(self, depth: int) -> Any:
        if depth > _DEEPEST_VALUE:
            raise SourceError("nests its values too deep")
        token = self._next()
        if token == "{":
            return self._list("}", depth)
        if token == "(":
            while self._next() != ")":
                pass
            return self._value(depth + 1)
        if token == "&":
            return self._value(depth + 1)
        if token == "-":
            number = self._value(depth + 1)
            if not isinstance(number, int | float):
                raise SourceError("negates what is no number")
            return -number
        if token.startswith('"') and len(token) > 1:
            return token[1:-1]
        if token.isidentifier():
            value = self._variables.get(token, Unknown(token))
            if self._rest[-1:] != ["."]:
                return value
            while self._skip("."):
                self._next()
            return Member(value)
        return _number(token)


def _number(token: str) -> int | float:
    try:
        if re.fullmatch(r"0[xX][0-9a-fA-F]+|\d+[uUlL]*", token):
            return int(token.rstrip("uUlL"), 0)
        return float(token.rstrip("fF"))
    except ValueError:
        raise SourceError(f"has '{token}' where a value belongs") from None
