"""Follows each column through DuckDB's plan of a query, to see what the query does with it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from duckdb import DuckDBPyConnection

from workbench_mcp.sql.engine import mentions, quoted

Column = tuple[str, str]
"""A table and one of its columns, in lower case."""
Flow = frozenset[Column]
"""The columns whose values an expression passes on."""
Use = Literal["sum", "formula sum", "order", "sign", "cast", "equal", "key"]
Node = dict[str, Any]

_NONE: Flow = frozenset()
_PICKS = re.compile(
    r"count.*|approx_count.*|first.*|last.*|any_value|arbitrary|list|array_agg|string_agg|group_concat|mode|histogram|lag|lead|nth_value"
)
_RANKS = re.compile(
    r"min|max|(arg_?m..|m.._by).*|least|greatest|list_(reverse_)?sort|[<>]=?|.*between"
)
_KEEP_TEXT = re.compile(
    r"|__cast|[lr]?trim|lower|upper|nullif|coalesce|ifnull|concat|\|\||unnest|unpivot_list"
    "|(regexp_)?replace|translate"  # With a point for each comma, 1.200 is still not 1200.
)
_UNNAMED_COLUMNS = {
    "STAR",
    "POSITIONAL_REFERENCE",
    "NATURAL",
    "PIVOT",
    "SHOW_REF",
    "TABLE_FUNCTION",
}
_SAME_KEY = {"upper", "lower", "trim", "__cast"}
_RATE = re.compile(r"fx|exchange|conversion|kurs|^rate$|(rate.?|to.?)(usd|eur|gbp)")
_SQL_VALUE = re.compile(r"-?[0-9]+(\.[0-9]+)?|[0-9]{4}-[0-9]{2}-[0-9]{2}.*")


class Lineage:
    def __init__(
        self,
        connection: DuckDBPyConnection,
        sql: str,
        tables: Sequence[str],
        currencies: Mapping[Column, Column],
    ) -> None:
        """`tables` are those that matter. `currencies` gives, for amounts in several, the column
        that tells them apart."""
        self.read: dict[str, set[str]] = {}
        """By table, the columns that it shows or works with. An inner star alone does not count."""
        self.uses: dict[Column, set[Use]] = {}
        self.shown: list[Flow] = []
        """For each column of its result, the columns whose values are in it."""
        self.is_listing = True
        """It neither aggregates nor sorts."""
        self.summed: set[Column] = set()
        """What it sums. Any other aggregate adds a column that no table has."""
        self._currencies = currencies
        self._shared: dict[int, list[Flow]] = {}
        self._derived: set[Column] = set()
        self._joined: set[Column] = set()
        if not tables:
            return
        try:
            ((text,),) = connection.execute(
                "SELECT json_serialize_plan(?, skip_null := true, optimize := false)", [sql]
            ).fetchall()
            self.shown = list(map(self._note, self._operator(json.loads(text)["plans"][0])))
        except (LookupError, RecursionError):
            # PIVOT has no plan until it runs. Assume the worst of every name in it.
            self.is_listing = False
            for table in tables:
                names = connection.table(quoted(table)).columns
                self.read[table] = {name.lower() for name in names if mentions(sql, name)}
                for name in self.read[table]:
                    is_apart = currencies.get((table, name), ("", ""))[1] in self.read[table]
                    self._use("key" if is_apart else "formula sum", frozenset({(table, name)}))

    def uses_of(self, table: str, column: str) -> set[Use]:
        return self.uses.get((table.lower(), column.lower()), set())

    def adds_up(self, table: str) -> bool:
        uses = (own for (name, _), own in self.uses.items() if name == table.lower())
        return any(own & {"sum", "formula sum"} for own in uses)

    def _operator(self, node: Node) -> list[Flow]:
        """What flows out of each of its columns."""
        kind, children = node["type"].removeprefix("LOGICAL_"), []
        for child in node.get("children", ()):
            children.append(self._operator(child))
            if kind.endswith("_CTE"):
                self._shared.setdefault(node["table_index"], children[0])
        inputs = [flow for child in children for flow in child]
        expressions = node.get("expressions", [])
        if kind == "GET":
            table, names = node.get("function_data", {}).get("table", "").lower(), node["names"]
            read = [
                names[c["index"]].lower() if c["index"] < len(names) else ""
                for c in node.get("column_indexes", ())
            ]
            self.read.setdefault(table, set())
            return [frozenset({(table, name)}) for name in read or [""]] + [
                inputs[n] for n in node.get("projected_input", ())
            ]
        if kind == "EXPRESSION_GET":  # VALUES.
            rows = ([self._whole(cell, inputs) for cell in row] for row in expressions)
            return [_NONE.union(*flows) for flows in zip(*rows, strict=True)]
        if kind == "CTE_REF":
            return self._shared[node["cte_index"]]
        if kind == "MATERIALIZED_CTE":
            return children[1]
        if kind in {"UNION", "EXCEPT", "INTERSECT", "RECURSIVE_CTE"}:
            return [_NONE.union(*flows) for flows in zip(*children, strict=False)]
        if kind == "PROJECTION":
            return [self._whole(expression, inputs) for expression in expressions]
        if kind.endswith(("JOIN", "CROSS_PRODUCT")):
            return self._join(node, children[0], children[1])
        if kind == "FILTER":
            inputs = self._apart(inputs, _tested(expressions))
        self.is_listing &= kind not in {"AGGREGATE_AND_GROUP_BY", "WINDOW", "ORDER_BY"}
        groups = [self._use("key", self._whole(group, inputs)) for group in node.get("groups", ())]
        apart = (
            self._apart(inputs, node["groups"])
            if len(node.get("grouping_sets", ())) == 1 and groups
            else inputs
        )
        self._orders(node, inputs)
        added = [self._whole(expression, apart) for expression in expressions]
        if kind == "AGGREGATE_AND_GROUP_BY":  # Sums by currency are still in several.
            mixed = [self._amounts(expression, inputs) for expression in expressions]
            return [
                *groups,
                *map(_NONE.union, added, mixed),
                *[_NONE] * len(node.get("grouping_functions", ())),
            ]
        if children:
            return inputs + added * (kind in {"WINDOW", "UNNEST"})
        return [_NONE] * len(node.get("chunk_types") or [None])

    def _join(self, node: Node, left: list[Flow], right: list[Flow]) -> list[Flow]:
        for condition in node.get("conditions", ()):
            if "right" not in condition:
                self._whole(condition["left"], left + right)
                continue
            flows = [self._whole(condition["left"], left), self._whole(condition["right"], right)]
            if re.search("LESS|GREATER", condition["comparison"]):
                self._use("order", flows[0] | flows[1])
            else:
                self._use("equal", flows[0] ^ flows[1])
                self._joined |= self._note(flows[0] | flows[1])
        if "condition" in node:
            self._whole(node["condition"], left + right)
        sides = {
            "MARK": [*left, _NONE],
            "SEMI": left,
            "ANTI": left,
            "RIGHT_SEMI": right,
            "RIGHT_ANTI": right,
        }
        return sides.get(node.get("join_type", ""), left + right)

    def _whole(self, node: Node, inputs: list[Flow]) -> Flow:
        """An expression that tests for a currency, as with CASE or FILTER, tells them apart."""
        tests = _tested(_within(node, deep=True))
        return self._expression(node, self._apart(inputs, [*tests, *node.get("partitions", ())]))

    def _expression(self, node: Node, inputs: list[Flow]) -> Flow:
        if node["type"] == "BOUND_REF":
            return inputs[node["index"]]
        self._orders(node, inputs)
        name, result = _name(node), node.get("return_type", {}).get("id")
        parts = list(
            _within(
                {k: v for k, v in node.items() if k not in {"orders", "partitions", "arg_orders"}}
            )
        )
        flows = [self._expression(part, inputs) for part in parts]
        flow = self._note(_NONE.union(*flows))
        constants = [
            str(e["value"].get("value"))
            for e in _within(node, deep=True)
            if e["type"] == "VALUE_CONSTANT"
        ]
        is_aggregate = node["expression_class"] in {"BOUND_AGGREGATE", "BOUND_WINDOW"}
        if is_aggregate:
            self.summed |= flow if name == "sum" and flow else {("", "")}
        if _RANKS.fullmatch(name):
            is_by = name.startswith("arg") or name.endswith("_by")
            self._use("sign" if constants == ["0"] else "order", flows[1] if is_by else flow)
            flow = flows[0] if is_by else flow
        elif node["type"].startswith("COMPARE"):
            is_value = not constants or any(map(_SQL_VALUE.fullmatch, constants))
            self._use("equal" if is_value else "key", flow)
        elif is_aggregate and not _PICKS.fullmatch(name):
            self._use("sum", flow - self._derived)
            self._use("formula sum", flow & self._derived)
        elif is_aggregate:
            return _NONE if "count" in name else flow
        elif name == "__cast":
            self._use("cast", flow if result != "VARCHAR" else _NONE)
        elif not _KEEP_TEXT.fullmatch(name) and any(
            p.get("return_type", {}).get("id") == "VARCHAR" for p in parts
        ):
            return _NONE  # The query takes the text apart itself.
        elif name in {"*", "/"}:
            # A merged price holds for each row that it spans, so only amounts flow on.
            kept = flow & self._currencies.keys() if all(flows) else flow
            return frozenset(c for c in kept if not self._is_converted(c, flow))
        elif name in {"+", "-"}:
            self._derived |= flow
        return _NONE if result == "BOOLEAN" else flow

    def _is_converted(self, amount: Column, factors: Flow) -> bool:
        """By a rate in its own row, or by a value that was joined on its currency."""
        own = [name for table, name in factors - {amount} if table == amount[0]]
        is_joined = self._currencies.get(amount) in self._joined
        return amount in self._currencies and (any(map(_RATE.search, own)) if own else is_joined)

    def _orders(self, node: Node, inputs: list[Flow]) -> None:
        listed = [
            *node.get("orders", ()),
            *node.get("arg_orders", ()),
            *(node.get("order_bys") or node.get("order_by") or {}).get("orders", ()),
        ]
        for order in listed:
            self._use("order", self._whole(order["expression"], inputs))
            inputs = self._apart(inputs, [order["expression"]])

    def _apart(self, inputs: list[Flow], keys: list[Node]) -> list[Flow]:
        """Without the amounts whose currency is among the `keys`."""
        keys = [key["children"][0] if _name(key) in _SAME_KEY else key for key in keys]
        pinned = _NONE.union(*(inputs[key["index"]] for key in keys if key["type"] == "BOUND_REF"))
        safe = {amount for amount, currency in self._currencies.items() if currency in pinned}
        return [flow - safe for flow in inputs] if safe else inputs

    def _amounts(self, node: Node, inputs: list[Flow]) -> Flow:
        refs = (inputs[e["index"]] for e in _within(node, deep=True) if e["type"] == "BOUND_REF")
        used = _NONE.union(*refs)
        is_count = "count" in _name(node)
        return frozenset(
            c
            for c in used
            if c in self._currencies and self._currencies[c] not in used and not is_count
        )

    def _use(self, use: Use, flow: Flow) -> Flow:
        for column in flow:
            self.uses.setdefault(column, set()).add(use)
        return self._note(flow)

    def _note(self, flow: Flow) -> Flow:
        for table, name in flow:
            self.read[table].add(name)
        return flow


def names_its_columns(connection: DuckDBPyConnection, sql: str) -> bool:
    """Whether it can use no column but those in its text. It needs no table to be loaded."""
    nodes: list[Node] = []
    ((text,),) = connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    try:
        json.loads(text, object_hook=nodes.append)
    except RecursionError:
        return False
    names = {n["column_names"][-1].lower() for n in nodes if n.get("class") == "COLUMN_REF"}
    return not any(
        node.get("error")
        or {str(node.get(key)) for key in ("class", "type", "ref_type")} & _UNNAMED_COLUMNS
        or (
            node.get("type") == "BASE_TABLE"
            and (
                node["column_name_alias"] or (node["alias"] or node["table_name"]).lower() in names
            )
        )
        for node in nodes
    )


def _name(node: Node) -> str:
    return str(node.get("qname", {}).get("path", [""])[-1])


def _tested(expressions: Iterable[Node]) -> list[Node]:
    """What they test for being equal to one value."""
    tests = (e for e in expressions if e["type"] in {"COMPARE_EQUAL", "COMPARE_IN"})
    return [side for test in tests if len(test["children"]) == 2 for side in test["children"]]


def _within(node: Node | list[Any], deep: bool = False) -> Iterator[Node]:
    """The expressions directly inside it, or with `deep` all of them."""
    for value in node.values() if isinstance(node, dict) else node:
        if is_expression := isinstance(value, dict) and "expression_class" in value:
            yield value
        if isinstance(value, dict | list) and (deep or not is_expression):
            yield from _within(value, deep)
