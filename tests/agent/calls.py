"""Calls that the scripted model often makes."""

from tests.support.wire import Call

ISSUE = Call("get_issue", {"number": 1})


def read(file):
    return Call("read_file", {"path": str(file)})


def write(file, content="new\n"):
    return Call("write_file", {"path": str(file), "content": content})


def append(file, content):
    return Call("write_file", {"path": str(file), "content": content, "append": True})


def edit(file, old, new):
    return Call("edit_file", {"path": str(file), "edits": [{"old_text": old, "new_text": new}]})
