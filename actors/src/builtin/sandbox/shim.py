"""Runs a script, and passes its commands, writes and deletions to Sentinel.

This is a convenience, not a boundary: whatever goes around it meets the kernel.
"""

import atexit
import base64
import builtins
import errno
import io
import json
import linecache
import os
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
import traceback
import types
import weakref
from typing import Any, Callable, Dict, List, Optional

tempfile.tempdir = "/dev/shm"
requests = os.fdopen(os.dup(0), "wb")
replies = os.fdopen(os.dup(0), "rb")
os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
turn = threading.Lock()
real_open, real_stat = open, os.stat
umask = os.umask(0)
os.umask(umask)
# What the script believes it has done to each file; None once it is deleted.
recorded: Dict[str, Optional[bytes]] = {}
recorded_folders: List[str] = []
# Held weakly, so that a file which the script drops is closed then, as a real one is.
open_files: List["weakref.ref[Any]"] = []
commands: List["Popen"] = []


def ask(kind: str, content: bytes = b"", **request: Any) -> Dict[str, Any]:
    with turn:
        request.update(kind=kind, content=base64.b64encode(content).decode())
        requests.write(json.dumps(request).encode() + b"\n")
        requests.flush()
        reply: Dict[str, Any] = json.loads(replies.readline())
    if "errno" in reply:
        raise OSError(reply["errno"], reply["error"], request.get("path"))
    return reply


def outside(path: Any) -> Optional[str]:
    """The absolute form of a path, unless it is one that the script may use by itself."""
    if isinstance(path, int):
        return None
    full = os.path.abspath(os.fsdecode(path))
    return None if full.startswith("/dev/") else full


class Draft(io.BytesIO):
    """A file that is open for writing. Sentinel gets it whole when it is closed."""

    def __init__(self, path: str, start: bytes, appends: bool) -> None:
        super().__init__(start)
        self.name = path
        self.seek(len(start) if appends else 0)

    def close(self) -> None:
        if not self.closed:
            content = self.getvalue()
            super().close()
            if ask("write", content, path=self.name).get("recorded"):
                recorded[self.name] = content


def content_of(path: str) -> Optional[bytes]:
    if path in recorded:
        return recorded[path]
    try:
        with real_open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None


def missing(path: str) -> OSError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def as_recorded(real: Callable[..., os.stat_result]) -> Callable[..., os.stat_result]:
    """A script that looks at its own work must take the same turns in the dry run as in the real one."""

    def look(path: Any, **options: Any) -> os.stat_result:
        full = outside(path) if options.get("dir_fd") is None else None
        if full is None or not (full in recorded or full in recorded_folders):
            return real(path, **options)
        content = recorded.get(full, b"")
        if content is None:
            raise missing(full)
        mode = (stat.S_IFREG | 0o666 if full in recorded else stat.S_IFDIR | 0o777) & ~umask
        if os.access(full, os.F_OK):
            mode = real_stat(full).st_mode
        return os.stat_result((mode, hash(full), 0, 1, os.getuid(), os.getgid(), len(content), 0, 0, 0))

    return look


def open_file(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: Optional[str] = None,
    errors: Optional[str] = None,
    newline: Optional[str] = None,
    closefd: bool = True,
    opener: Any = None,
) -> Any:
    path, writes = outside(file), bool(set(mode) & set("wax+"))
    if path is None or opener is not None or not (writes or path in recorded):
        return real_open(file, mode, buffering, encoding, errors, newline, closefd, opener)
    start = None if "w" in mode else content_of(path)
    if (start is None and "r" in mode) or not os.path.isdir(os.path.dirname(path)):
        raise missing(path)
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if writes:
        ask("write", path=path, is_trial=True)
    if start is not None and "x" in mode:
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
    raw = Draft(path, start or b"", "a" in mode) if writes else io.BytesIO(start or b"")
    opened = raw if "b" in mode else io.TextIOWrapper(raw, encoding, errors, newline, write_through=True)
    open_files.append(weakref.ref(opened))
    return opened


def make_folder(path: str, mode: int) -> None:
    if os.path.exists(path):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
    if not os.path.isdir(os.path.dirname(path)):
        raise missing(path)
    if ask("mkdir", path=path).get("recorded"):
        recorded.pop(path, None)
        recorded_folders.append(path)
    if mode != 0o777:
        ask("chmod", path=path, mode=mode & ~umask)


def passed_on(kind: str, real: Callable[..., None]) -> Callable[..., None]:
    def change(target: Any, *rest: Any, **options: Any) -> None:
        path = outside(target)
        if path is None or options.get("dir_fd") is not None:
            return real(target, *rest, **options)
        if kind == "rename":
            to = os.path.abspath(os.fsdecode(rest[0]))
            if ask(kind, path=path, to=to).get("recorded") and not os.path.isdir(path):
                recorded[to], recorded[path] = content_of(path), None
        elif kind == "chmod":
            ask(kind, path=path, mode=rest[0] if rest else options["mode"])
        elif kind == "mkdir":
            make_folder(path, rest[0] if rest else options.get("mode", 0o777))
        elif ask(kind, path=path).get("recorded"):
            recorded[path] = None
        return None

    return change


def entries_of(folder: str) -> List[str]:
    """The paths in a folder, as what has been recorded would leave it."""
    if not stat.S_ISDIR(os.stat(folder).st_mode):
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), folder)
    paths = {path for path in [*recorded, *recorded_folders] if os.path.dirname(path) == folder}
    if os.access(folder, os.F_OK):
        paths.update(os.path.join(folder, name) for name in os.listdir(folder))
    return sorted(path for path in paths if recorded.get(path, b"") is not None)


def remove_tree(path: Any, ignore_errors: bool = False, *_: Any, **__: Any) -> None:
    try:
        if os.path.islink(path):
            raise OSError("Cannot call rmtree on a symbolic link")
        for entry in entries_of(os.path.abspath(os.fsdecode(path))):
            (remove_tree if stat.S_ISDIR(os.lstat(entry).st_mode) else os.unlink)(entry)
        os.rmdir(path)
    except OSError:
        if not ignore_errors:
            raise


class Input(io.BytesIO):
    def close(self) -> None:
        """Stays readable, since the command runs only once its input is complete."""


class Popen:
    """Sentinel runs the command to its end when its output or its status is first needed."""

    pid = 0

    def __init__(self, args: Any, bufsize: int = -1, **options: Any) -> None:
        words = [os.fsdecode(word) for word in ([args] if isinstance(args, (str, bytes, os.PathLike)) else args)]
        line = words[0] if options.get("shell") else shlex.join(words)
        given = options.get("env") or os.environ
        exports = "".join(f"export {shlex.quote(f'{name}={value}')}; " for name, value in given.items())
        self.args, self._line, self._options = args, exports + line, options
        self._folder = os.path.abspath(os.fsdecode(options.get("cwd") or "."))
        self._is_text = any(options.get(name) for name in ("text", "universal_newlines", "encoding", "errors"))
        self._input = Input()
        self._streams: Dict[str, Any] = {}
        self.returncode: Optional[int] = None
        source = options.get("stdin")
        self.stdin = self._wrap(self._input) if source == subprocess.PIPE else None
        if source is not None and not isinstance(source, int):
            self._feed(source.read())
        commands.append(self)
        if self.stdin is None and subprocess.PIPE not in (options.get("stdout"), options.get("stderr")):
            self.wait(options.get("patience"))

    def _wrap(self, raw: io.BytesIO) -> Any:
        if not self._is_text:
            return raw
        return io.TextIOWrapper(raw, self._options.get("encoding"), self._options.get("errors"), write_through=True)

    def _feed(self, data: Any) -> None:
        self._input.write(data.encode(self._options.get("encoding") or "utf-8") if isinstance(data, str) else data)

    def wait(self, timeout: Optional[float] = None) -> int:
        if self.returncode is not None:
            return self.returncode
        self.returncode = -9
        reply = ask("command", self._input.getvalue(), line=self._line, folder=self._folder, timeout=timeout)
        if reply.get("timed_out"):
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        output = {name: base64.b64decode(reply.get(name, "")) for name in ("stdout", "stderr")}
        if self._options.get("stderr") == subprocess.STDOUT:
            output["stdout"] += output.pop("stderr")
        for name, data in output.items():
            sink = self._options.get(name)
            if sink == subprocess.PIPE:
                self._streams[name] = self._wrap(io.BytesIO(data))
            elif sink != subprocess.DEVNULL:
                sink = getattr(sys, name) if sink is None or isinstance(sink, int) else sink
                sink.write(data.decode(errors="replace") if isinstance(sink, io.TextIOBase) else data)
        self.returncode = int(reply.get("exit_code", 0))
        return self.returncode

    poll = wait

    @property
    def stdout(self) -> Any:
        self.wait()
        return self._streams.get("stdout")

    @property
    def stderr(self) -> Any:
        self.wait()
        return self._streams.get("stderr")

    def communicate(self, input: Any = None, timeout: Optional[float] = None) -> Any:
        self._feed(input or b"")
        self.wait(timeout)
        return tuple(stream and stream.read() for stream in (self.stdout, self.stderr))

    def kill(self) -> None:
        if self.returncode is None:
            self.returncode = -9

    terminate = kill

    def __enter__(self) -> "Popen":
        return self

    def __exit__(self, *_: Any) -> None:
        self.wait()


def timed(real: Callable[..., Any]) -> Callable[..., Any]:
    """A command without pipes runs as it is made, so it must know its time limit by then."""
    return lambda *args, **options: real(*args, patience=options.get("timeout"), **options)


def install_in_pathlib() -> None:
    # Before Python 3.11 it copies functions into a class as it is imported, where ours would become methods.
    sys.modules.pop("pathlib", None)
    import pathlib

    accessor = vars(pathlib).get("_normal_accessor")
    for name, function in vars(type(accessor)).items():
        if getattr(function, "__globals__", None) is globals():
            setattr(accessor, name, function)
    methods = {"open": open_file, "touch": lambda path, *_, **__: open_file(path, "ab").close()}
    for name, method in methods.items():
        setattr(pathlib.Path, name, method)


def install() -> None:
    kinds = {"remove": "delete", "unlink": "delete", "replace": "rename"}
    for name in ("remove", "unlink", "rename", "replace", "mkdir", "rmdir", "chmod"):
        setattr(os, name, passed_on(kinds.get(name, name), getattr(os, name)))
    vars(builtins)["open"] = vars(io)["open"] = open_file
    vars(os).update(stat=as_recorded(os.stat), lstat=as_recorded(os.lstat))
    vars(subprocess).update(Popen=Popen, run=timed(subprocess.run), call=timed(subprocess.call))
    # Stacks count as memory, and at the usual size that limit would come before the one on threads.
    threading.stack_size(2 * 1024 * 1024)
    vars(os)["system"] = lambda line: Popen(line, shell=True).wait() << 8
    vars(shutil).update(rmtree=remove_tree, copystat=shutil.copymode)
    install_in_pathlib()


def finish() -> None:
    """Runs once the script's threads have ended."""
    try:
        for command in commands:
            command.wait()
        for file in filter(None, [reference() for reference in open_files]):
            file.close()
    except OSError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        os._exit(1)


def main() -> None:
    source = json.loads(replies.readline())
    linecache.cache["<script>"] = (len(source), None, source.splitlines(True), "<script>")
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.argv = ["<script>"]
    install()
    atexit.register(finish)
    try:
        exec(compile(source, "<script>", "exec"), vars(script))
    except MemoryError:
        vars(script).clear()
        ask("out_of_memory")
    except Exception as error:
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        sys.exit(1)


shim = sys.modules["__main__"]
main()
