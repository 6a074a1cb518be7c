import stat

from tests.support.trees import make, posix_only


@posix_only
def test_state_is_private(client, home):
    client.fields("write_file", path="a", content="x")
    paths = [home / "state", *(home / "state").iterdir()]
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths} == {0}


def test_a_damaged_state_database_stops_changes_but_not_reads(client, root, home):
    make(home, {"state/workbench.sqlite": "not a database " * 99})
    assert "cannot use its state" in client.failure("write_file", path="a", content="x")
    assert "Empty" in client.text("list_directory", path=".")
