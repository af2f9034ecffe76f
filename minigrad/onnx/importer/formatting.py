"""Laying out generated statements as `ruff format` would, so that importing needs no formatter.

A line that is too long gets one argument a line and a trailing comma, or hands a part of itself to a variable.
Both layouts stay as they are under any line length from 88 up.
"""

import ast
import itertools
from collections.abc import Iterator
from typing import Any

WIDTH = 88
INDENT = "    "
ATOM, POWER, UNARY, COMPARISON, NOT, CONDITIONAL = 14, 13, 12, 4, 3, 1
BINARY = {
    ast.Pow: ("**", POWER),
    **{ast.Mult: ("*", 11), ast.MatMult: ("@", 11), ast.Div: ("/", 11), ast.FloorDiv: ("//", 11), ast.Mod: ("%", 11)},
    **{ast.Add: ("+", 10), ast.Sub: ("-", 10), ast.LShift: ("<<", 9), ast.RShift: (">>", 9)},
    **{ast.BitAnd: ("&", 8), ast.BitXor: ("^", 7), ast.BitOr: ("|", 6)},
}
PREFIXES = {ast.USub: "-", ast.UAdd: "+", ast.Invert: "~", ast.Not: "not "}
COMPARISONS = {
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in"},
}


def format_body(lines: list[str], depth: int) -> list[str]:
    """The statements of one method, formatted and indented. A variable that nobody reads becomes `_`."""
    tree = ast.parse("\n".join(lines))
    tree.body = _joined(tree.body, WIDTH - len(INDENT * depth))
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    for name in names:
        name.id = name.id if name.id in read else "_"
    return list(_block(tree.body, INDENT * depth, read))


def _block(statements: list[ast.stmt], indent: str, used: set[str]) -> Iterator[str]:
    for before, statement in zip([None, *statements], statements, strict=False):
        if before is not None and statement.lineno > (before.end_lineno or 0) + 1:
            yield ""
        spare = (name for number in itertools.count(1) if (name := f"part{number}") not in used)
        match statement:
            case ast.Assign([target], value):
                yield from _assignment(target, value, indent, spare)
            case ast.Return(ast.expr() as value):
                yield from _fitted("return ", value, indent, spare)
            case ast.Expr(value):
                yield from _fitted("", value, indent, spare)
            case ast.If(test, body, otherwise):
                yield from _choice(test, body, otherwise, indent, used)
            case ast.For(target, values, body):
                yield f"{indent}for {_bare(target)} in {_text(values)}:"
                yield from _block(body, indent + INDENT, used)
            case _:
                yield from (indent + line for line in ast.unparse(statement).splitlines())


def _joined(statements: list[ast.stmt], room: int) -> list[ast.stmt]:
    """`x = f(x)` joins the line that made x, where f is a method or an activation and the result is short."""
    kept: list[ast.stmt] = []
    for statement in statements:
        if isinstance(statement, ast.If | ast.For):
            blocks = statement.body, statement.orelse
            statement.body, statement.orelse = (_joined(block, room - len(INDENT)) for block in blocks)
        match kept[-1:], statement:
            case [ast.Assign([ast.Name(name)], earlier) as before], ast.Assign([ast.Name(same)], later) if name == same:
                if (use := _only_use(later, name, earlier)) and len(f"{name} = {_text(later)}{_text(earlier)}") < room:
                    before.value, before.end_lineno = _Replace(use, earlier).visit(later), statement.end_lineno
                    continue
            case [ast.Assign([ast.Name(name)], earlier) as before], ast.Return(ast.Name(same)) if name == same:
                kept[-1] = ast.copy_location(ast.Return(earlier), before)
                continue
        kept.append(statement)
    return kept


def _only_use(later: ast.expr, name: str, earlier: ast.expr) -> ast.Name | None:
    """Where `later` reads the variable, if it does so once and would read well with `earlier` in that place."""
    uses = [node for node in ast.walk(later) if isinstance(node, ast.Name) and node.id == name]
    match None if _text(earlier).startswith("rt.receive(") else later:  # the checks keep a line of their own
        case ast.Call(ast.Attribute(ast.Name("F")), [first] | [first, ast.Constant(float())]) if uses == [first]:
            return uses[0] if not _text(earlier).startswith("F.") else None
        case ast.Call(ast.Attribute(owner)) if uses == [owner]:
            return uses[0] if isinstance(earlier, ast.Call | ast.Subscript) else None
    return None


def _choice(test: ast.expr, body: list[ast.stmt], other: list[ast.stmt], indent: str, used: set[str]) -> Iterator[str]:
    match body, other:
        case [ast.Assign([ast.Name(name)], first)], [ast.Assign([ast.Name(same)], second)] if name == same:
            if len(line := f"{indent}{name} = {_text(ast.IfExp(test, first, second))}") <= WIDTH:
                yield line
                return
    yield f"{indent}if {_text(test)}:"
    yield from _block(body, indent + INDENT, used)
    if other:
        yield f"{indent}else:"
        yield from _block(other, indent + INDENT, used)


def _assignment(target: ast.expr, value: ast.expr, indent: str, spare: Iterator[str]) -> Iterator[str]:
    left = _bare(target)
    opening = parts[0] if (parts := _opens(value, WIDTH)) else "part10"
    if isinstance(target, ast.Tuple) and len(f"{indent}{left} = {opening}") > WIDTH:
        *earlier, last = _fitted(") = ", value, indent, spare, separate=True)
        yield from earlier
        yield f"{indent}("
        yield from (f"{indent}{INDENT}{_text(item)}," for item in target.elts)
        yield last
    else:
        yield from _fitted(f"{left} = ", value, indent, spare)


def _fitted(start: str, value: ast.expr, indent: str, spare: Iterator[str], separate: bool = False) -> list[str]:
    """The lines of `start + value`: first those of the parts that had to move out, last the statement's own."""
    earlier: list[str] = []

    def shorten(node: ast.expr, room: int) -> ast.expr:
        while len(_text(node)) > room and not _opens(node, room) and (found := _longest_part(node)):
            name = next(spare)
            earlier.extend(_fitted(f"{name} = ", found, indent, spare))
            node = _Replace(found, ast.Name(name)).visit(node)
        return node

    def lay_out(start: str, node: ast.expr, end: str, indent: str) -> str:
        room = WIDTH - len(indent + start + end)
        node = shorten(node, room)
        text = _text(node) if end else _bare(node)
        if len(text) <= room or not (parts := _opens(node, room)):
            return indent + start + text + end
        opening, items, closing = parts
        lines = [lay_out(prefix, item, ",", indent + INDENT) for prefix, item in items]
        return "\n".join([indent + start + opening, *lines, indent + closing + end])

    if separate and len(f"{indent}{start}{_bare(value)}") > WIDTH:
        name = next(spare)
        return [*_fitted(f"{name} = ", value, indent, spare), indent + start + name]
    own = lay_out(start, value, "", indent)
    return [*earlier, own]


def _opens(node: ast.expr, room: int) -> tuple[str, list[tuple[str, ast.expr]], str] | None:
    """The opening, items and closing of a plain call, list or tuple that can have one item a line."""
    match node:
        case ast.Call(function, args, keywords) if (args or keywords) and _is_dotted(function):
            items = [("", item) for item in args] + [(f"{k.arg}=" if k.arg else "**", k.value) for k in keywords]
            return (f"{_text(function)}(", items, ")") if len(_text(function)) < room else None
        case ast.List(items_) if items_:
            return "[", [("", item) for item in items_], "]"
        case ast.Tuple(items_) if len(items_) > 1:
            return "(", [("", item) for item in items_], ")"
    return None


def _longest_part(node: ast.AST) -> ast.expr | None:
    """The longest operand that could be computed on a line of its own."""
    parts: list[Any] = []
    for child in ast.iter_child_nodes(node):
        is_method = isinstance(node, ast.Call) and child is node.func
        is_index = isinstance(node, ast.Subscript) and child is node.slice and isinstance(child, ast.Tuple)
        if is_method and _is_dotted(child):
            if ast.unparse(child).startswith("self."):
                parts.append(child)
        elif is_method or is_index or isinstance(child, ast.Slice | ast.keyword | ast.Starred):
            parts.append(_longest_part(child))
        elif isinstance(child, ast.expr) and not isinstance(child, ast.Name | ast.Constant):
            parts.append(child)
    worthwhile = [part for part in parts if isinstance(part, ast.expr) and len(_text(part)) > len("part10")]
    return max(worthwhile, key=lambda part: len(_text(part)), default=None)


class _Replace(ast.NodeTransformer):
    def __init__(self, old: ast.expr, new: ast.expr) -> None:
        self.old, self.new = old, new

    def visit(self, node: ast.AST) -> Any:
        return self.new if node is self.old else self.generic_visit(node)


def _is_dotted(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_dotted(node.value))


def _is_simple(node: ast.expr) -> bool:
    """An operand that a formatter puts no spaces around, in a power or a slice."""
    return _is_simple(node.operand) if isinstance(node, ast.UnaryOp) else isinstance(node, ast.Constant | ast.Name)


def _bare(node: ast.expr) -> str:
    """A tuple needs no parentheses where it is a whole side of a statement."""
    return ", ".join(map(_text, node.elts)) if isinstance(node, ast.Tuple) and len(node.elts) > 1 else _text(node)


def _text(node: ast.expr, least: int = 0) -> str:
    """An expression on one line, in parentheses if it binds less tightly than `least`."""
    text, precedence = _printed(node)
    return f"({text})" if precedence < least else text


def _printed(node: ast.expr) -> tuple[str, int]:
    match node:
        case ast.Name(name):
            return name, ATOM
        case ast.Constant(str() as text):
            quoted = ascii(text)
            return quoted if '"' in text else f'"{quoted[1:-1]}"', ATOM
        case ast.Constant(value):
            return "..." if value is ... else repr(value).replace("e+", "e"), ATOM
        case ast.Attribute(owner, name):
            return f"{_text(owner, ATOM)}.{name}", ATOM
        case ast.Call(function, args, keywords):
            named = [f"{item.arg}={_text(item.value)}" if item.arg else f"**{_text(item.value)}" for item in keywords]
            return f"{_text(function, ATOM)}({', '.join([*map(_text, args), *named])})", ATOM
        case ast.Subscript(owner, index):
            return f"{_text(owner, ATOM)}[{_bare(index)}]", ATOM
        case ast.Slice(lower, upper, step):
            bounds = [lower, upper] if step is None else [lower, upper, step]
            gap = "" if all(bound is None or _is_simple(bound) for bound in bounds) else " "
            return ":".join("" if bound is None else gap + _text(bound) + gap for bound in bounds).strip(), ATOM
        case ast.List(items):
            return f"[{', '.join(map(_text, items))}]", ATOM
        case ast.Tuple(items):
            return f"({', '.join(map(_text, items))}{',' * (len(items) == 1)})", ATOM
        case ast.Starred(value):
            return f"*{_text(value, ATOM)}", ATOM
        case ast.UnaryOp(operator, operand):
            precedence = NOT if isinstance(operator, ast.Not) else UNARY
            return PREFIXES[type(operator)] + _text(operand, NOT if precedence == NOT else ATOM), precedence
        case ast.BinOp(left, ast.Pow(), right):
            gap = "" if all(_is_simple(side) or _is_dotted(side) for side in (left, right)) else " "
            return f"{_text(left, ATOM)}{gap}**{gap}{_text(right, UNARY)}", POWER
        case ast.BinOp(left, operator, right):
            sign, precedence = BINARY[type(operator)]
            return f"{_text(left, precedence)} {sign} {_text(right, precedence + 1)}", precedence
        case ast.Compare(left, [comparison], [right]):
            sides = _text(left, COMPARISON + 1), _text(right, COMPARISON + 1)
            return f" {COMPARISONS[type(comparison)]} ".join(sides), COMPARISON
        case ast.IfExp(test, first, second):
            return f"{_text(first, NOT)} if {_text(test, NOT)} else {_text(second)}", CONDITIONAL
    return ast.unparse(node), 0
