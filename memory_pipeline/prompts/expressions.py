"""Check a prompt's JavaScript expressions against sample values, without running them.

A render evaluates only the branches that the samples take, and renders a missing property as
nothing. So each expression is parsed, and its names are looked up in the samples.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

from memory_pipeline.domain.errors import suggestion
from memory_pipeline.prompts.renderer import no_such_variable

UNKNOWN = object()
"""The value of an expression that the samples do not determine."""
ANY_NAME = "*"
"""A key in a scope which means that it has more variables, whose names are not known."""

_JAVASCRIPT = Language(tree_sitter_javascript.language())
_SPLITTING_METHODS = ("split", "includes", "match", "replace", "replaceAll")


class ExpressionChecker(NamedTuple):
    """Finds the sample value of an expression, and passes each mistake in it to `report`."""

    scope: Mapping[str, Any]
    report: Callable[[str], None]

    def check(self, code: str, *, is_condition: bool = False) -> Any:
        """Report a JavaScript expression's mistakes, and return its sample value or `UNKNOWN`."""
        program = Parser(_JAVASCRIPT).parse(f"({code}\n)".encode()).root_node
        # With `typeof`, the expression may be testing for a variable that is absent.
        scope = {**self.scope, ANY_NAME: UNKNOWN} if "typeof" in code else self.scope
        checker = self._replace(scope=scope)
        return UNKNOWN if program.has_error else checker._value(program, is_condition)

    def _value(self, node: Node, is_condition: bool = False) -> Any:
        name, value = _text(node), UNKNOWN
        match node.type, node.named_children:
            case (("program" | "expression_statement" | "parenthesized_expression"), [inner]):
                return self._value(inner, is_condition)
            case "unary_expression" | "binary_expression", operands:
                is_logical = _text(node.child_by_field_name("operator")) in ("!", "&&", "||")
                for operand in operands:
                    self._value(operand, is_condition and is_logical)
            case "identifier" | "shorthand_property_identifier", _:
                is_global = name[0].isupper() or name == "process"
                if not (name in self.scope or ANY_NAME in self.scope or is_global):
                    self.report(no_such_variable(name, self.scope))
                value = self.scope.get(name, UNKNOWN)
            case "member_expression", [owner, *_, member]:
                value = self._member(owner, _text(member))
            case "subscript_expression", [owner, index] if index.type == "number":
                items = self._value(owner)
                value = items[0] if isinstance(items, list | str) and items else UNKNOWN
            case "call_expression", [callee, arguments]:
                value = self._call(callee, arguments)
            case "array", []:
                value = []
            case kind, children if "function" not in kind:  # A parameter may hide any variable.
                for child in children:
                    self._value(child)
        if is_condition and isinstance(value, list | dict):
            size = name if isinstance(value, list) else f"Object.keys({name})"
            self.report(f"{name} counts as true even when it is empty. Write {size}.length.")
        return value

    def _member(self, owner: Node, name: str) -> Any:
        value = self._value(owner)
        members = {"length": 0} if isinstance(value, list | str) else value
        if not (members and isinstance(members, dict)):
            return UNKNOWN
        if name not in members:
            hint = suggestion(name, members)
            self.report(f"{_text(owner)} has no {name!r}, which would render as nothing. {hint}")
        return members.get(name, UNKNOWN)

    def _call(self, callee: Node, arguments: Node) -> Any:
        self._value(arguments)
        if callee.type != "member_expression":
            return UNKNOWN
        value, method = self._value(callee.children[0]), _text(callee.children[-1])
        names_whitespace = re.search(r"\\[nrts]", _text(arguments))
        if method.startswith("trim") or (method in _SPLITTING_METHODS and names_whitespace):
            self.report(
                "An expression cannot see the line breaks and tabs in a value. Insert it as it is."
            )
        return value if method == "slice" else UNKNOWN


def _text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""
