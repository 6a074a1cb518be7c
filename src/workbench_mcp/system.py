"""Everything that differs between Linux, macOS and Windows."""

import errno
import ipaddress
import locale
import os
import re
import stat
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

HAS_DIR_FD = os.open in os.supports_dir_fd
"""False on Windows, where paths are resolved and checked instead of walked by descriptor."""

OPEN_FLAGS: int = (
    # Without O_NONBLOCK, opening a FIFO would wait for a writer.
    getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
)
FOLDER_FLAGS: int = OPEN_FLAGS | os.O_RDONLY | getattr(os, "O_DIRECTORY", 0)

HAS_PLACEHOLDERS = sys.platform in {"darwin", "win32"}
_DATALESS = 0x4000_0000  # SF_DATALESS
_RECALLED = 0x1000 | 0x4_0000 | 0x40_0000  # OFFLINE, RECALL_ON_OPEN, RECALL_ON_DATA_ACCESS
_DOWNLOAD_MARKS = ("user.xdg.origin.", "user.xdg.referrer.", "user.com.apple.quarantine")
CAN_SYNC_DISK = sys.platform == "linux"
IGNORES_CASE = sys.platform in {"darwin", "win32"}
"""As its disks usually do."""

UNFINISHED_FOLDER_MODE = 0o777 if sys.platform == "win32" else 0o700
"""Until it gets its own. On Windows 0o700 sets a private ACL, which no later mode lifts."""

HAS_SOCK_DIAG = sys.platform == "linux"
"""If not, finding who holds a connection takes a search of the processes, which is slow."""

_IN_USE = {32, 33}  # ERROR_SHARING_VIOLATION, ERROR_LOCK_VIOLATION
# `ntpath.isreserved` came only in Python 3.13, and also takes a glob for a reserved name.
_DEVICE = re.compile(r"(?i)(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³]) *(\.|$)")

_Endpoint = tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]
_recent_clients: deque[int] = deque(maxlen=16)


def python_command(module: str) -> list[str]:
    """Runs one of our modules. `-P` keeps the working directory off the import path."""
    return [sys.executable, "-P", "-m", module]


def latin_code_page() -> str:
    """Short texts in Windows-1252 and -1250 look alike, so the locale chooses, as for Excel."""
    language = (os.environ.get("LC_ALL") or os.environ.get("LANG", "")).partition("_")[0]
    central_european = {"bs", "cs", "hr", "hu", "pl", "ro", "sk", "sl", "sq"}
    return (
        "cp1250" if language in central_european or locale.getencoding() == "cp1250" else "cp1252"
    )


def real_path(path: str | os.PathLike[str]) -> str:
    """With links resolved. Windows may add a prefix, which SQLite cannot open, and which would
    make the path seem to lie outside its root. It does so for one that is just being made."""
    real = os.path.realpath(path)
    if real.startswith("\\\\?\\UNC\\"):
        return "\\" + real.removeprefix("\\\\?\\UNC")
    return real.removeprefix("\\\\?\\") if real[5:6] == ":" else real


def with_slashes(path: str) -> str:
    """As paths are listed and patterns are written on every system."""
    return path.replace(os.sep, "/")


def own_folders() -> tuple[Path, Path]:
    """Those of the config and of the data, unless the user has chosen one.

    What a packaged app's children write under AppData goes to that app's private copy. A host
    and a terminal would each have a journal there, so on Windows the data lies elsewhere.
    """
    import platformdirs

    usual = platformdirs.PlatformDirs("workbench", appauthor=False)
    data = Path.home() / ".workbench" if sys.platform == "win32" else usual.user_data_path
    return Path(real_path(usual.user_config_path)), Path(real_path(data))


def former_data_folders() -> list[Path]:
    """Where the first release may have kept its data on Windows: hosts' copies, then AppData."""
    if sys.platform != "win32":
        return []
    usual = own_folders()[0]
    return [*sorted(usual.parent.glob("Packages/*/LocalCache/Local/workbench")), usual]


def host_files() -> dict[str, Path]:
    """Where each AI host keeps the MCP servers that its user has in every project."""
    home = Path(os.path.expanduser("~"))

    def folder(variable: str, default: Path) -> Path:
        return Path(os.path.expanduser(os.environ.get(variable) or default)).absolute()

    if sys.platform == "win32":
        apps = folder("APPDATA", home / "AppData" / "Roaming")
        # A packaged (Store or MSIX) app has its own copy of APPDATA, which hides the real one.
        packages = folder("LOCALAPPDATA", home / "AppData" / "Local") / "Packages"
        copies = sorted(packages.glob("Claude_*/LocalCache/Roaming/Claude"))
        desktop = copies[0] if copies else apps / "Claude"
    else:
        on_mac = home / "Library" / "Application Support"
        apps = on_mac if sys.platform == "darwin" else folder("XDG_CONFIG_HOME", home / ".config")
        desktop = apps / "Claude"
    return {
        "claude-desktop": desktop / "claude_desktop_config.json",
        "claude-code": folder("CLAUDE_CONFIG_DIR", home) / ".claude.json",
        "cursor": home / ".cursor" / "mcp.json",
        "vscode": apps / "Code" / "User" / "mcp.json",
        "codex": folder("CODEX_HOME", home / ".codex") / "config.toml",
        "gemini": folder("GEMINI_CLI_HOME", home) / ".gemini" / "settings.json",
    }


def shell_line(words: list[str]) -> str:
    """A command as the user would type it here."""
    import shlex
    import subprocess

    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def program_names(command: str) -> list[str]:
    """The file names that a command may stand for."""
    if sys.platform != "win32":
        return [command]
    suffixes = os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").split(";")
    return [command + suffix for suffix in ("", ".ps1", *suffixes)]


def can_tell_who_connects() -> bool:
    """Whether `is_own_connection` works here. Sandboxes and small kernels leave it out."""
    import socket

    with suppress(OSError), socket.create_server(("127.0.0.1", 0)) as listener:
        if sys.platform == "linux":
            # In a user namespace, everyone from outside it appears under this one number.
            unmapped = int(Path("/proc/sys/kernel/overflowuid").read_text())
            if os.geteuid() == unmapped and not _sees_every_user():
                return False
        with socket.create_connection(listener.getsockname(), timeout=5) as client:
            return is_own_connection(client.getsockname(), client.getpeername())
    return False


def _sees_every_user() -> bool:
    file = Path("/proc/self/uid_map")
    return not file.exists() or file.read_text().split() == ["0", "0", str(2**32 - 1)]


def is_own_connection(client: tuple[str, int], server: tuple[str, int]) -> bool:
    """Whether a program of our user holds the client's end of this loopback TCP connection."""
    try:
        ends = _endpoint(*client), _endpoint(*server)
        if not all(address.is_loopback for address, _ in ends):
            return False
        if sys.platform == "linux" and HAS_SOCK_DIAG:
            return _socket_owner(*ends) == os.geteuid()
        return _is_held_by_own_process(*ends)
    except (OSError, ValueError):
        return False


def _endpoint(host: str, port: int) -> _Endpoint:
    address = ipaddress.ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address, port


def _socket_owner(local: _Endpoint, remote: _Endpoint) -> int | None:
    """One look-up in Linux's table of sockets, whatever its size. See sock_diag(7)."""
    import socket
    import struct

    af_netlink, netlink_sock_diag, by_family, is_request, anything = 16, 4, 20, 1, 0xFFFFFFFF
    family = socket.AF_INET if local[0].version == 4 else socket.AF_INET6
    ports = struct.pack("!HH", local[1], remote[1])
    request = struct.pack(
        "=BBxxI4s16s16sIII",
        *(family, socket.IPPROTO_TCP, anything),
        *(ports, local[0].packed, remote[0].packed, 0, anything, anything),
    )
    with socket.socket(af_netlink, socket.SOCK_DGRAM, netlink_sock_diag) as kernel:
        kernel.setblocking(False)  # The answer is queued before `send` returns.
        kernel.connect((0, 0))
        kernel.send(struct.pack("=IHH8x", 16 + len(request), by_family, is_request) + request)
        reply = kernel.recv(8192)
    if struct.unpack_from("=4xH", reply) != (by_family,):
        return None
    found_ports, owner, inode = struct.unpack_from("=20x4s56xII", reply)
    # A closed socket has no inode, and may be said to be root's. And where there is no such
    # connection, the kernel answers with whatever listens on the port.
    return int(owner) if inode and found_ports == ports else None


def _is_held_by_own_process(local: _Endpoint, remote: _Endpoint) -> bool:
    """For macOS and Windows, which show a user the sockets of that user's processes."""
    import psutil

    user = psutil.Process().username()
    # A client makes many requests, so the processes that called lately are asked first.
    for pid in dict.fromkeys([*_recent_clients.copy(), *sorted(psutil.pids(), reverse=True)]):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.username() == user and any(
                each.status == psutil.CONN_ESTABLISHED
                and (_endpoint(*each.laddr), _endpoint(*each.raddr)) == (local, remote)
                for each in process.net_connections("tcp")
            ):
                if pid not in _recent_clients.copy():
                    _recent_clients.appendleft(pid)
                return True
    return False


def ignore_interrupts() -> None:
    """For helper processes: Ctrl-C reaches them too, but only their parent should act on it."""
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)


def path_from_uri(path: str) -> str:
    """The local path for the decoded part of a URI after `file://`."""
    if path.startswith("localhost/"):
        path = path.removeprefix("localhost")
    if sys.platform == "win32" and path[:1] == "/" and path[2:3] == ":":
        return path[1:]
    return path


def is_unsafe_path(path: str, roots: list[str]) -> bool:
    """Whether the path is a device, a stream, an alias of another name, or a foreign share.

    Merely resolving a path on a share makes Windows send the user's credentials there.
    """
    if sys.platform != "win32":
        return False
    from pathlib import PureWindowsPath

    parsed = PureWindowsPath(path)
    if parsed.drive.startswith("\\\\") and not any(map(parsed.is_relative_to, roots)):
        return True
    names = [name for name in parsed.parts[1:] if name != ".."]
    return any(":" in name or name[-1] in ". " or _DEVICE.match(name) for name in names)


def change_time(status: os.stat_result) -> int:
    """When anything about the file last changed. Windows gives that for an open file, but the
    time of its creation for a path, so there it is left out."""
    return 0 if sys.platform == "win32" else status.st_ctime_ns


def is_invalid_name(error: OSError) -> bool:
    """Windows refuses even to look for a name with one of `<>"|?*` in it."""
    return getattr(error, "winerror", None) == 123  # ERROR_INVALID_NAME


def is_open_elsewhere(error: OSError) -> bool:
    """Whether Windows refused because a program has the file open. It often says only "denied"."""
    if sys.platform == "win32":
        import _winapi

        for path in filter(None, (error.filename, error.filename2)):
            try:
                alone = (_winapi.GENERIC_READ, 0, _winapi.NULL, _winapi.OPEN_EXISTING, 0)
                _winapi.CloseHandle(_winapi.CreateFile(os.fspath(path), *alone, _winapi.NULL))
            except OSError as probe:
                if probe.winerror in _IN_USE:
                    return True
        return error.winerror in _IN_USE
    return False


def is_link(status: os.stat_result) -> bool:
    if sys.platform == "win32" and status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
        return True
    return stat.S_ISLNK(status.st_mode)


def is_placeholder(status: os.stat_result) -> bool:
    """Whether its content is only in iCloud, OneDrive or the like, so that reading fetches it."""
    return bool(
        getattr(status, "st_flags", 0) & _DATALESS
        or getattr(status, "st_file_attributes", 0) & _RECALLED
    )


def is_ours(status: os.stat_result) -> bool:
    return sys.platform == "win32" or status.st_uid == os.geteuid()


def keep_in_use(descriptor: int) -> None:
    """Makes `is_in_use` true until the file is closed. On Windows, being open is enough."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # Where there are no locks, `is_in_use` fails too.
            fcntl.flock(descriptor, fcntl.LOCK_EX)


def is_in_use(path: str) -> bool:
    """Also true of a file that its user has just removed. On Windows, an unused one is removed."""
    try:
        if sys.platform == "win32":
            os.unlink(path)
            return False
        import fcntl

        with open(path, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.fstat(file.fileno()).st_nlink == 0
    except OSError:
        return True


def can_replace(status: os.stat_result) -> bool:
    """Whether a new file could take this one's place with the same links and owner."""
    if status.st_nlink > 1:
        return False
    if sys.platform == "win32" or os.geteuid() == 0:
        return True
    return status.st_uid == os.geteuid() and status.st_gid in {os.getegid(), *os.getgroups()}


def read_attributes(descriptor: int | None) -> dict[str, str]:
    """Extended attributes, ACLs among them, in hex. Python offers them on Linux only."""
    attributes: dict[str, str] = {}
    if sys.platform == "linux" and descriptor is not None:
        with suppress(OSError):
            for name in os.listxattr(descriptor):
                attributes[name] = os.getxattr(descriptor, name).hex()
    return attributes


def has_download_mark(path: str) -> bool:
    """Whether a browser or a mail program has noted on the file that it came from elsewhere."""
    if sys.platform == "win32":
        return os.path.exists(f"{path}:Zone.Identifier")
    if sys.platform == "darwin":
        import ctypes

        get, no_room = ctypes.CDLL(None).getxattr, ctypes.c_size_t(0)
        get.restype = ctypes.c_ssize_t
        names = (b"com.apple.quarantine", b"com.apple.metadata:kMDItemWhereFroms")
        return any(get(os.fsencode(path), name, None, no_room, 0, 0) >= 0 for name in names)
    with suppress(OSError):
        if any(name.startswith(_DOWNLOAD_MARKS) for name in os.listxattr(path)):
            return True
    return os.path.exists(f"{path}:Zone.Identifier")  # As WSL stores Windows's.


def synced_folders() -> set[str]:
    """Those that the system says are synced, whatever they are called."""
    folders = [os.environ.get(f"OneDrive{kind}") for kind in ("", "Consumer", "Commercial")]
    # iCloud links to Desktop and Documents while it syncs them.
    icloud = Path.home() / "Library/Mobile Documents/com~apple~CloudDocs"
    folders += (str(icloud / name) for name in ("Desktop", "Documents"))
    return {os.path.realpath(folder) for folder in folders if folder}


def set_metadata(
    descriptor: int | None,
    path: str,
    *,
    mode: int,
    owner: tuple[int, int] | None,
    attributes: dict[str, str],
    modified_ns: int | None = None,
) -> None:
    """Set what the file system and our rights allow; FAT and network shares keep little."""
    target = path if descriptor is None or sys.platform == "win32" else descriptor
    if owner and sys.platform != "win32":
        with suppress(OSError):
            os.chown(target, *owner)
    if sys.platform == "linux":
        for name, value in attributes.items():
            with suppress(OSError):
                os.setxattr(target, name, bytes.fromhex(value))
    with suppress(PermissionError):
        os.chmod(target, mode)
    if modified_ns is not None:
        with suppress(PermissionError):
            os.utime(target, ns=(modified_ns, modified_ns))


def set_link_metadata(
    name: str, folder: int | None, owner: tuple[int, int] | None, modified_ns: int | None
) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            if modified_ns is not None:
                os.utime(name, ns=(modified_ns,) * 2, dir_fd=folder, follow_symlinks=False)
            if owner:
                os.chown(name, *owner, dir_fd=folder, follow_symlinks=False)


def unlink(name: str, folder: int | None) -> None:
    if sys.platform == "win32" and not os.path.islink(name):
        os.chmod(name, stat.S_IWRITE)  # Windows will not delete a read-only file.
    os.unlink(name, dir_fd=folder)


@cache
def _system_call(name: str) -> Callable[..., int] | None:
    """One that Python does not offer. It returns the error's number, or 0."""
    import ctypes

    function = getattr(ctypes.CDLL(None, use_errno=True), name, None)
    return function and (lambda *values: function(*values) and ctypes.get_errno())


def sync_disk(descriptor: int) -> None:
    """Far quicker than syncing thousands of files one by one. Only where `CAN_SYNC_DISK`."""
    syncfs = _system_call("syncfs")
    if (code := syncfs(descriptor) if syncfs else errno.ENOSYS) == errno.ENOSYS:
        if sys.platform != "win32":
            os.sync()
    elif code:
        raise OSError(code, os.strerror(code))


def rename_without_replacing(
    source_folder: int | None, source: str, target_folder: int | None, target: str
) -> None:
    """Rename, or raise FileExistsError. One atomic step wherever the system has one."""
    if source_folder is not None and target_folder is not None:
        # RENAME_EXCL on macOS, RENAME_NOREPLACE on Linux.
        name, flag = ("renameatx_np", 4) if sys.platform == "darwin" else ("renameat2", 1)
        if rename := _system_call(name):
            old, new = os.fsencode(source), os.fsencode(target)
            if not (code := rename(source_folder, old, target_folder, new, flag)):
                return
            if code not in {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP}:
                raise OSError(code, os.strerror(code), target)
    try:
        os.stat(target, dir_fd=target_folder, follow_symlinks=False)
    except FileNotFoundError:
        os.rename(source, target, src_dir_fd=source_folder, dst_dir_fd=target_folder)
    else:
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target)
