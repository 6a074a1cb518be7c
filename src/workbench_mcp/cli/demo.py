"""`workbench demo`."""


def demo() -> None:
    """Take a tour on throwaway sample data. Needs no key or network."""
    import anyio

    from workbench_mcp.cli.tour import run_tour

    anyio.run(run_tour)
