"""A model that follows a plan in the user's message, so it says the same after any restart.

A plan is a list of steps. A step is a call, `{"tool": ..., "with": {...}}`, or the answer,
`{"say": ...}`, in which RESULT stands for the last tool result and HEARD for all that the user has
said. `"hold": NAME` keeps a step back until the test releases it, and `"seconds"` delays it.
`"limits": N` answers it with HTTP 429 the first N times.
"""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager

from tests.support.scripted_model import ScriptedModel, serving
from tests.support.wire import Call, Rejected, Reply


def plan(*steps):
    return json.dumps(steps)


def call(tool, hold=None, **arguments):
    return {"tool": tool, "with": arguments, "hold": hold}


def say(text="RESULT", **options):
    return {"say": text, **options}


class PlannedModel(ScriptedModel):
    request_queue_size = 256

    def __init__(self):
        super().__init__()
        self.reached = defaultdict(threading.Event)
        self.released = defaultdict(threading.Event)
        self._lock = threading.Lock()

    def wait_at(self, hold):
        assert self._events(hold)[0].wait(90), f"No task reached {hold}."

    def has_reached(self, hold):
        return self._events(hold)[0].is_set()

    def release(self, hold):
        self._events(hold)[1].set()

    def choose(self, seen):
        self.seen.append(seen)
        roles = [role for role, _ in seen.messages]
        done = roles[::-1][: roles[::-1].index("user")].count("tool")
        step = json.loads(seen.texts("user")[-1])[done]
        if hold := step.get("hold"):
            reached, released = self._events(hold)
            reached.set()
            while not (released.wait(0.05) or self.closing.is_set()):
                pass
        self.closing.wait(step.get("seconds", 0))
        if "limits" in step and self.seen.count(seen) <= step["limits"]:
            raise Rejected("Slow down", 429)
        if "refuse" in step:
            raise Rejected(step["refuse"])
        if "tool" in step:
            return Reply(calls=[Call(step["tool"], step["with"], f"call_{done}")])
        words = {"RESULT": seen.texts("tool")[-1:], "HEARD": seen.texts("user")}
        return Reply("\n".join(words.get(step["say"], [step["say"]])))

    def _events(self, hold):
        with self._lock:
            return self.reached[hold], self.released[hold]


@contextmanager
def planned_model():
    with serving(PlannedModel()) as model:
        yield model
