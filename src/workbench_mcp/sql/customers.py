"""The customer health check prompt, and the names that complete its argument."""

from collections.abc import Iterator
from contextlib import suppress

from workbench_mcp.calls import Call, compact_json
from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql.databases import Databases
from workbench_mcp.sql.engine import Query, literal

_NAMES = 101  # One more than a completion shows, so that it can tell there are more.


def health_check(customer: str) -> str:
    if not customer.strip():
        raise ToolFailure("customer is empty.", hint="Give the customer's name.")
    return (
        f"Assess the health of the customer named {compact_json(customer)}.\n\n"
        "1. Use describe_schema to find the tables of customers and of their tickets.\n"
        "2. Use run_query to find this customer. If no name or several match, say so and stop.\n"
        "3. Query their unresolved tickets with priority and age, and how their ticket count "
        "compares with other customers'.\n"
        "4. Answer with a verdict (healthy, watch or at risk), the figures behind it, and the "
        "next step for each urgent or high ticket.\n\n"
        "Use only figures that the queries returned. If the data is sample data, say so."
    )


def names_starting(call: Call, databases: Databases, typed: str) -> Iterator[str]:
    """From `customers.name`, in each database that has it."""
    start = f"lower(substr(name, 1, {len(typed)})) = lower({literal(typed)})"
    query = Query(f"SELECT DISTINCT name FROM customers WHERE {start} ORDER BY name", _NAMES, True)
    for name in databases.names:
        with suppress(ToolFailure):
            yield from (str(row[0]) for row in databases.find(name).query(call, query).rows)
