"""Starts the tests' Python programs as forks of one process that has done the imports.

Importing takes a server several seconds, and a fork a few hundredths. Tests go on using
`subprocess`, anyio or the MCP SDK, and get a real child: it has its own pid, environment, folder
and streams, takes signals, and is waited for. The fork server forks twice, and Linux hands the
orphan to the process that asked for it. Other systems start programs in the ordinary way.

The Python of the 1.x MCP SDK has a fork server of its own, so this file imports no library.
"""

import atexit
import ctypes
import gc
import importlib.util
import io
import os
import pickle
import pkgutil
import re
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from unittest import mock

PACKAGE = "workbench_mcp"
WORKER = f"{PACKAGE}.worker_process"
LOADED_ON_FIRST_USE = ["langchain_openai", "httpcore2", "icalendar", "sqlalchemy.dialects.sqlite"]
OLDER_SDK = ["mcp.server.fastmcp", "uvicorn", "anyio._backends._asyncio"]
READ_AT_START = (b"PYTHON", b"LANG=", b"LC_", b"TZ=", b"LD_", b"OTEL_")
"""A program that differs in one of these variables cannot be a fork."""
HARMLESS = re.compile(
    rb"(PYTHON(UNBUFFERED|DONTWRITEBYTECODE)|OTEL_EXPORTER_OTLP_ENDPOINT)=.*"
    rb"|(LANG|LC_CTYPE)=.*\.UTF-8"
)
"""Except in these. The MCP SDK does not pass Python's on, and with no locale Python takes UTF-8.
The collector's address is read only when a server starts."""

_PR_SET_CHILD_SUBREAPER = 36
_LARGEST_REQUEST = 200_000
_FOR_GOOD = ExitStack()


class ForkServer:
    def __init__(self):
        self.enabled = True
        self.forks_workers = False
        """A fork has every library in it, which counts against a worker's memory."""
        self._variables = dict(os.environb) if os.supports_bytes_environ else {}
        self._pythons = {sys.executable, os.environ.get("WORKBENCH_TEST_MCP1_PYTHON")}
        self._processes, self._lines = {}, {}
        self._turn = threading.RLock()

    def start(self, arguments, folder, variables, streams, new_session):
        """Gives the pid, or None if only a fresh interpreter will do."""
        arguments = [os.fsdecode(each) for each in arguments]
        variables = _as_lines(os.environb) if variables is None else variables
        same = _read_at_start(variables) == _read_at_start(_as_lines(self._variables))
        is_worker = self.forks_workers and WORKER in arguments
        is_ours = arguments[0] in self._pythons and (is_worker or _is_ours(arguments[1:]))
        if not (self.enabled and same and is_ours and os.path.isdir(folder or ".")):
            return None
        request = pickle.dumps((arguments, os.path.abspath(folder or "."), variables, new_session))
        if len(request) > _LARGEST_REQUEST:
            return None
        with self._turn:
            line = self.ready(arguments[0])
            with _adopting_orphans():
                socket.send_fds(line, [request], streams)
                return int(line.recv(32))

    def ready(self, python=sys.executable):
        """The first call takes seconds."""
        with self._turn:
            return self._lines.get(python) or self._launch(python)

    def stop(self):
        for python, process in self._processes.items():
            self._lines[python].close()
            process.wait()

    def _launch(self, python):
        line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._processes[python] = subprocess.Popen(
                [python, "-P", __file__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=self._variables,
            )
        self._lines[python] = line
        assert line.recv(32), "The fork server did not start."
        return line


@contextmanager
def forking():
    """While this lasts, `subprocess` asks the fork server first."""
    server = ForkServer()
    if sys.platform != "linux":
        yield server
        return
    fork_exec = subprocess._fork_exec

    def start(*given):
        arguments, _, _, kept, folder, variables = given[:6]
        ends = given[6], given[9], given[11]
        new_session, group, *identity, umask, before_exec = given[15:22]
        # The one descriptor that is always kept reports a failed exec.
        plain = (len(kept), group, umask) == (1, -1, -1) and not any([*identity, before_exec])
        streams = [own if end == -1 else end for own, end in enumerate(ends)]
        pid = plain and server.start(arguments, folder, variables, streams, new_session)
        return pid or fork_exec(*given)

    with mock.patch.multiple(subprocess, _fork_exec=start, _USE_POSIX_SPAWN=False):
        try:
            yield server
        finally:
            server.stop()


def _is_ours(arguments):
    match arguments[1:] if arguments[:1] == ["-P"] else arguments:
        case ["-m", module, *_]:
            return module == PACKAGE or module.startswith("tests.")
        case [script, *_]:
            return script.endswith(".py") and script != __file__
        case _:
            return False


def _as_lines(variables):
    return [b"%s=%s" % pair for pair in variables.items()]


def _read_at_start(lines):
    return {line for line in lines if line.startswith(READ_AT_START) and not HARMLESS.match(line)}


@contextmanager
def _adopting_orphans():
    """Only for the moment, or the workers of killed servers would become our children too."""
    prctl = ctypes.CDLL(None).prctl
    assert prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _preload():
    gc.disable()
    if importlib.util.find_spec(PACKAGE):
        package = importlib.import_module(PACKAGE)
        ours = [module.name for module in pkgutil.walk_packages(package.__path__, f"{PACKAGE}.")]
        programs = ".__main__", WORKER
        _import(name for name in ours + LOADED_ON_FIRST_USE if not name.endswith(programs))
        _build_schemas(package)
    else:
        _import(OLDER_SDK)
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()


def _import(names):
    for name in names:
        with suppress(ImportError):  # The tests that need it will say so.
            importlib.import_module(name)


def _build_schemas(package):
    """Those of the settings and the tools, which are a third of what a forked server costs."""
    schemas = runpy.run_path(os.path.join(os.path.dirname(__file__), "schemas.py"))
    _FOR_GOOD.enter_context(schemas["sharing_schemas"]())
    with tempfile.TemporaryDirectory() as home, mock.patch("threading.Thread.start"):
        package.create_server(package.Settings(home=home, environ={}))
    tempfile.tempdir = None  # A program may be given another.


def _serve(line):
    """Returns only in a new program, with its request."""
    line.send(b"ready")
    while True:
        request, streams, _, _ = socket.recv_fds(line, _LARGEST_REQUEST, 3)
        if not request:
            os._exit(0)
        reading, writing = os.pipe()
        if (parent := os.fork()) == 0:
            if os.fork():
                os._exit(0)
            line.close()
            arguments, *surroundings = pickle.loads(request)
            _move_in(streams, *surroundings)
            os.write(writing, b"%d" % os.getpid())
            os.close(reading)
            os.close(writing)
            return arguments
        for descriptor in (*streams, writing):
            os.close(descriptor)
        os.waitpid(parent, 0)
        line.send(os.read(reading, 32) or b"failed")
        os.close(reading)


def _move_in(streams, folder, variables, new_session):
    if new_session:
        os.setsid()
    os.chdir(folder)
    os.environb.clear()
    os.environb.update(line.split(b"=", 1) for line in variables)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        os.dup2(streams[number], number)
        os.close(streams[number])
        # The old object has noted whether its file was a terminal, and could seek.
        old = getattr(sys, name)
        stream = io.TextIOWrapper(
            open(number, "wb" if number else "rb", closefd=False),  # noqa: SIM115
            old.encoding,
            old.errors,
            newline="\n",
            line_buffering=name == "stderr" or os.isatty(number),
        )
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def _run(arguments):
    sys.orig_argv, sys.argv = arguments, arguments[1:]
    safe_path = sys.argv[0] == "-P" and sys.argv.pop(0)
    is_module = sys.argv[0] == "-m" and sys.argv.pop(0)
    if not safe_path:
        sys.path.insert(0, os.path.abspath("." if is_module else os.path.dirname(sys.argv[0])))
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


def _exit_after(program, *arguments):
    """As Python would, but for taking the modules apart, which is most of a short run."""
    status = 0
    try:
        program(*arguments)
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            raise
        status = stop.code or 0
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # It ends when the tests do.
    _preload()
    _exit_after(_run, _serve(socket.socket(fileno=int(sys.argv[1]))))
