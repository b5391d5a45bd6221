"""The front end: it parses a line at a time, and the builder infers every type and size."""

import re
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import VerifyException

from anyshape import ir

NAME, NUMBER = r"[A-Za-z]\w*", r"\d+(?:\.\d+)?"
TOKEN = re.compile(rf"{NAME}|{NUMBER}|\.[*/]|\S")
OPERATORS = {  # Each has its precedence and its meaning.
    "+": (1, lambda x, y: x + y),
    "-": (1, lambda x, y: x - y),
    "*": (2, lambda x, y: x @ y if x.shape and y.shape else x * y),
    ".*": (2, lambda x, y: x * y),
    "./": (2, lambda x, y: x / y),
}


def read(path: Path) -> ModuleOp:
    module = ModuleOp([])
    with ir.FunctionBuilder(module, "main") as builder:
        reader = Reader(builder)
        for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), start=1):
            if code := line.partition("%")[0].strip():
                builder.locate(str(path), number)
                reader.statement(code)
    return module


class Reader:
    def __init__(self, builder: ir.FunctionBuilder) -> None:
        self.b, self.variables, self.tokens = builder, dict[str, ir.Value](), list[str]()

    def statement(self, code: str) -> None:
        if found := re.fullmatch(rf"input ({NAME})(?:\[(.+)\])?", code):
            shape = found[2].split(",") if found[2] else []
            self.variables[found[1]] = self.b.parameter(found[1], ir.TensorType.of(shape, "f32"))
        elif found := re.fullmatch(rf"({NAME})\s*=(.*)", code):
            self.variables[found[1]] = self.b.hint(self.evaluate(found[2]), found[1])
        elif found := re.fullmatch(rf"repeat (.+):\s*({NAME})\s*=(.*)", code):
            count, name, formula = found.groups()

            def step(index: ir.Dim, current: ir.Value) -> ir.Value:
                self.variables[name] = current
                return self.evaluate(formula)

            (self.variables[name],) = self.b.for_loop(count, step, self.evaluate(name))
        elif found := re.fullmatch(r"output (.*)", code):
            self.b.returns(*map(self.evaluate, found[1].split(",")))
        else:
            raise VerifyException("expected input, output, repeat or an assignment")

    def evaluate(self, formula: str) -> ir.Value:
        self.tokens = [*TOKEN.findall(formula), "the end"]
        return self.expression(until="the end")

    def expression(self, until: str) -> ir.Value:
        value = self.operation(above=0)
        if (token := self.tokens.pop(0)) != until:
            raise VerifyException(f"expected an operator or {until}, not {token}")
        return value

    def operation(self, above: int) -> ir.Value:
        value = self.operand()
        while self.accept("'"):
            value = ir.matrix_transpose(value)
        while self.tokens[0] in OPERATORS and OPERATORS[self.tokens[0]][0] > above:
            precedence, apply = OPERATORS[self.tokens.pop(0)]
            value = apply(value, self.operation(above=precedence))
        return value

    def operand(self) -> ir.Value:
        token = self.tokens.pop(0)
        if token == "-":
            return -self.operation(above=2)
        if token == "(":
            return self.expression(until=")")
        if re.fullmatch(NUMBER, token):
            return ir.constant(float(token))
        if re.fullmatch(NAME, token) and self.accept("("):
            return self.b.elementwise(token, self.expression(until=")"))
        if token not in self.variables:
            raise VerifyException(f"expected a number or a variable, not {token}")
        return self.variables[token]

    def accept(self, token: str) -> bool:
        return self.tokens[0] == token and bool(self.tokens.pop(0))
