"""Rewrites that make the generators' lines read as a person would have written them. None changes a result."""

import ast

WIDTH = 80  # of a line inside a method


def clean_up(lines: list[str]) -> str:
    """The statements of one method, with the blank lines between them kept."""
    tree = ast.parse("\n".join(lines))
    tree.body = _merged(tree.body, WIDTH)
    nodes = list(ast.walk(tree))
    read = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    for node in nodes:
        if isinstance(node, ast.Name) and node.id not in read:
            node.id = "_"
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = _Escaped(node.value)
    texts, end = [], len(lines)
    for statement in tree.body:
        if statement.lineno > end + 1:
            texts.append("")
        texts.append(_unparse(statement))
        end = statement.end_lineno or 0
    return "\n".join(texts)


def _merged(statements: list[ast.stmt], room: int) -> list[ast.stmt]:
    """`x = f(x)` and `return x` join the line that made x, and a short `if` becomes an expression."""
    kept: list[ast.stmt] = []
    for statement in statements:
        if isinstance(statement, ast.If | ast.For):
            statement.body, statement.orelse = _merged(statement.body, room - 4), _merged(statement.orelse, room - 4)
        match kept[-1:], statement:
            case _, ast.If(test, [ast.Assign([ast.Name() as y], a)], [ast.Assign([ast.Name(same)], b)]) if y.id == same:
                choice = ast.copy_location(ast.Assign([y], ast.IfExp(test, a, b)), statement)
                kept.append(choice if len(ast.unparse(choice)) <= room else statement)
            case [ast.Assign([ast.Name(name)], earlier) as before], ast.Return(ast.Name(same)) if name == same:
                kept[-1] = ast.copy_location(ast.Return(earlier), before)
            case [ast.Assign([ast.Name(name)], earlier) as before], ast.Assign([ast.Name(same)], later) if (
                name == same and len(ast.unparse(before) + ast.unparse(later)) < room and _inline(later, name, earlier)
            ):
                before.value, before.end_lineno = later, statement.end_lineno
            case _:
                kept.append(statement)
    return [part for statement in kept for part in _split(statement, room)]


def _split(statement: ast.stmt, room: int) -> list[ast.stmt]:
    """A long line with no call to break at moves its longest operand to the line before."""
    if not isinstance(statement, ast.Assign | ast.Return) or len(ast.unparse(statement)) <= room:
        return [statement]
    if not isinstance(value := statement.value, ast.BinOp | ast.Attribute):
        return [statement]
    operands = {field: child for field, child in ast.iter_fields(value) if isinstance(child, ast.expr)}
    field = max(operands, key=lambda field: len(ast.unparse(operands[field])))
    if isinstance(operands[field], ast.Name):
        return [statement]
    setattr(value, field, ast.Name("part", ast.Load()))  # `naming` keeps this name free
    before = ast.copy_location(ast.Assign([ast.Name("part", ast.Store())], operands[field]), statement)
    return [*_split(before, room), statement]


def _inline(later: ast.expr, name: str, earlier: ast.expr) -> bool:
    """Put `earlier` in the place of a variable that `later` reads once, in an activation or for a method of it."""
    uses = [node for node in ast.walk(later) if isinstance(node, ast.Name) and node.id == name]
    text = ast.unparse(earlier)
    if text.startswith("rt.receive("):  # the checks keep a line of their own
        return False
    match later:
        case ast.Call(ast.Attribute(ast.Name("F")), [x] | [x, ast.Constant(float())]) if uses == [x]:
            if not text.startswith("F."):
                later.args[0] = earlier
                return True
        case ast.Call(ast.Attribute(x) as method) if uses == [x] and isinstance(earlier, ast.Call | ast.Subscript):
            method.value = earlier
            return True
    return False


def _unparse(statement: ast.stmt) -> str:
    match statement:
        case ast.Return(ast.Tuple([_, _, *_] as results)):  # `ast.unparse` would add parentheses
            return "return " + ", ".join(map(ast.unparse, results))
        case ast.Assign([ast.Tuple(names) as targets], value) if len(ast.unparse(targets) + "= rt.receive") > WIDTH:
            return f"({', '.join(map(ast.unparse, names))},) = {ast.unparse(value)}"  # the comma asks for one a line
    return ast.unparse(statement)


class _Escaped(str):
    """Text that `ast.unparse` writes in ASCII, so that nothing in a model can pass for other source."""

    def __repr__(self) -> str:
        return ascii(str(self))
