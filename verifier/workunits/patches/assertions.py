"""Turns an assertion that holds into one that does not, and that could have been written by hand."""

import ast
import copy
import re
from collections.abc import Collection, Iterator, Sequence
from random import Random
from typing import TypeVar

Change = tuple[ast.expr, ast.expr]  # an expression of the source, and what takes its place
Kind = TypeVar("Kind")


def _both_ways(*pairs: tuple[Kind, Kind]) -> dict[Kind, Kind]:
    return dict(pairs) | {second: first for first, second in pairs}


_EQUALS = re.compile(r"assert(List|Dict|Tuple|Set|Sequence|MultiLine|Count)?Equal")
_RAISES = re.compile(r"pytest\.raises|self\.assertRaises(Regex)?")
_OPPOSITE_METHODS = _both_ways(
    ("assertTrue", "assertFalse"),
    ("assertEqual", "assertNotEqual"),
    ("assertAlmostEqual", "assertNotAlmostEqual"),
    ("assertIn", "assertNotIn"),
    ("assertIs", "assertIsNot"),
    ("assertIsNone", "assertIsNotNone"),
    ("assertIsInstance", "assertNotIsInstance"),
    ("assertLess", "assertGreaterEqual"),
    ("assertGreater", "assertLessEqual"),
    ("assertRegex", "assertNotRegex"),
)
_OPPOSITE_OPERATORS: dict[type[ast.cmpop], type[ast.cmpop]] = _both_ways(
    (ast.In, ast.NotIn), (ast.Is, ast.IsNot)
)
_UNRELATED_ERRORS = ("BufferError", "FloatingPointError", "ProcessLookupError", "ReferenceError")


def falsified(body: Sequence[ast.stmt], lines: Collection[int], random: Random) -> Change | None:
    """Changes an assertion that every pass of this body goes through: one on these lines, or the last."""

    def is_elsewhere(statement: ast.stmt) -> bool:
        return not any(statement.lineno <= line <= (statement.end_lineno or 0) for line in lines)

    last_first = list(_always_run(body))[::-1]
    changes = (_change(statement, random) for statement in sorted(last_first, key=is_elsewhere))
    return next(filter(None, changes), None)


def _always_run(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if any(isinstance(node, ast.Return | ast.Break | ast.Continue) for node in ast.walk(statement)):
            return
        yield statement
        match statement:
            case ast.For(iter=ast.List(elts=[first, *_]) | ast.Tuple(elts=[first, *_])):
                yield from () if isinstance(first, ast.Starred) else _always_run(statement.body)
            # Any other context manager may swallow a failure.
            case ast.With(items=[ast.withitem(context_expr=ast.Call(func=ast.Attribute(attr="subTest")))]):
                yield from _always_run(statement.body)


def _change(statement: ast.stmt, random: Random) -> Change | None:
    match statement:
        case ast.Assert(test=ast.Compare(left=left, ops=[ast.Eq()], comparators=[right])):
            return _other_expectation(left, right, random)
        case ast.Assert(test=test):
            return test, _negated(test)
        case ast.Expr(value=ast.Call() as call) | ast.With(items=[ast.withitem(ast.Call() as call)]):
            return _changed_call(call, random)
    return None


def _changed_call(call: ast.Call, random: Random) -> Change | None:
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return None
    if call.args and _RAISES.fullmatch(ast.unparse(call.func)):
        named = ast.unparse(call.args[0])
        return call.args[0], ast.Name(
            random.choice([name for name in _UNRELATED_ERRORS if name not in named])
        )
    match call.func:
        case ast.Attribute(value=ast.Name(id="self") as owner, attr=method):
            if _EQUALS.fullmatch(method) and len(call.args) > 1:
                return _other_expectation(call.args[0], call.args[1], random)
            if method in _OPPOSITE_METHODS:
                return call.func, ast.Attribute(owner, _OPPOSITE_METHODS[method])
    return None


def _negated(test: ast.expr) -> ast.expr:
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return operand
        case ast.Compare(ops=[operator]) if type(operator) in _OPPOSITE_OPERATORS:
            return ast.Compare(test.left, [_OPPOSITE_OPERATORS[type(operator)]()], test.comparators)
    return ast.UnaryOp(ast.Not(), test)


def _other_expectation(left: ast.expr, right: ast.expr, random: Random) -> Change:
    """Changes the value and keeps the equality, which also exposes an object that equals everything."""
    for side in (right, left):
        changed = copy.deepcopy(side)
        if constant := _first_constant(changed):
            constant.value = _other_value(constant.value, random)
            return side, changed
    side = left if isinstance(right, ast.Call) and not isinstance(left, ast.Call) else right
    return side, ast.Tuple([side, ast.Constant(random.randrange(2, 99))])


def _first_constant(value: ast.expr) -> ast.Constant | None:
    match value:
        case ast.Constant() if type(value.value) in (int, float, str, bytes):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _first_constant(operand)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Dict(values=items):
            return next(filter(None, map(_first_constant, items)), None)
    return None


def _other_value(value: object, random: Random) -> float | str | bytes:
    letter = random.choice("ghjkmnpqrstw")
    if isinstance(value, str):
        return value + letter
    if isinstance(value, bytes):
        return value + letter.encode()
    assert isinstance(value, int | float)
    return value * 2 + random.randrange(11, 99)
