"""Starts the program in a fork, where a test can fill its disk, signal it and look for what it leaves running."""

import fcntl
import os
import resource
import signal
import sys
import tempfile
import termios
from contextlib import suppress
from pathlib import Path

from tests.support.forking import CONTEXT, run_program


def _confined(file_bytes, fatal, *launch):
    os.setsid()
    if file_bytes is not None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if fatal else signal.SIG_IGN)
    run_program(*launch)


class Running:
    """No file may grow past `file_bytes`: the write fails, or if that is `fatal`, kills the program at that byte."""

    def __init__(self, arguments, folder, *, file_bytes=None, fatal=False, closed_pipe=False, env=None):
        (stdin, self._stdin), (self._stderr, stderr) = (CONTEXT.Pipe(duplex=False) for _ in range(2))
        fcntl.fcntl(self._stdin, fcntl.F_SETPIPE_SZ, 1 << 20)
        self._stdout = tempfile.TemporaryFile()  # noqa: SIM115
        if closed_pipe:
            unread, stdout = CONTEXT.Pipe(duplex=False)
            unread.close()
        else:
            stdout = type(stdin)(os.dup(self._stdout.fileno()))
        streams = (stdin, stdout, stderr)
        launch = (list(map(str, arguments)), {**os.environ, **(env or {})}, folder, streams)
        self.process = CONTEXT.Process(target=_confined, args=(file_bytes, fatal, *launch))
        self.process.start()
        for stream in streams:
            stream.close()

    def feed(self, text, *, end=True):
        with suppress(BrokenPipeError):
            os.write(self._stdin.fileno(), text.encode())
        if end:
            self._stdin.close()
        return self

    def has_read_all(self):
        return not int.from_bytes(fcntl.ioctl(self._stdin, termios.FIONREAD, bytes(4)), sys.byteorder)

    def signal(self, number):
        if self.process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    def others(self):
        """The living processes that it started, which share its session."""
        found = []
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, _, _, session = path.read_bytes().rpartition(b")")[2].split()[:4]
                if int(session) == self.process.pid != int(path.parent.name) and state != b"Z":
                    found.append(int(path.parent.name))
        return found

    def wait(self):
        """The exit status, standard output and standard error."""
        self.process.join(300)
        self.signal(signal.SIGKILL)
        self._stdin.close()
        with self._stdout, self._stderr, open(self._stderr.fileno(), "rb", closefd=False) as errors:
            self._stdout.seek(0)
            return self.process.exitcode, self._stdout.read().decode(), errors.read().decode()


def contents(folder):
    """A run's description is left out, since its counts tell of any mishap."""
    paths = (path for path in folder.rglob("*") if not path.name.endswith(".run.json"))
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in paths}
