"""Runs the program in a fork of a process that has imported torch and transformers, which saves seconds a command."""

import multiprocessing
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


def run_program(arguments, environment, folder, streams):
    """Makes this process the program, with the given standard streams."""
    from pprmctl.cli.main import main

    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would pass on ignoring it
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.argv = ["pprmctl", *arguments]
    main()


def run_program_without_input(arguments, environment, folder, streams):
    """Makes this process the program, with the null device as its standard input in place of a pipe."""
    with Path(os.devnull).open("rb") as nothing:
        run_program(arguments, environment, folder, (nothing, *streams[1:]))


def _as_file(connection, mode):
    with connection:
        return os.fdopen(os.dup(connection.fileno()), mode)


class Fork:
    """The running program, with pipes for its three streams. It is used as a `subprocess.Popen` is."""

    def __init__(self, arguments, environment, folder, program=run_program):
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = (CONTEXT.Pipe(duplex=False) for _ in range(3))
        streams = (stdin, stdout, stderr)
        self._process = CONTEXT.Process(target=program, args=(arguments, environment, folder or ".", streams))
        self._process.start()
        for stream in streams:
            stream.close()
        self.stdin = _as_file(to_stdin, "wb")
        self.stdout, self.stderr = _as_file(from_stdout, "rb"), _as_file(from_stderr, "rb")
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for stream in (self.stdout, self.stderr, self.stdin):
            with suppress(BrokenPipeError):
                stream.close()
        self.wait()

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self._process.is_alive():
            os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise TimeoutError(f"the program still runs after {timeout} s")
        return self.returncode

    def communicate(self, feed=b"", timeout=None):
        """Ends the input with `feed`, and returns standard output and standard error. A late program is killed."""
        with ThreadPoolExecutor(2) as threads:
            outputs = [threads.submit(stream.read) for stream in (self.stdout, self.stderr)]
            try:
                with suppress(BrokenPipeError), self.stdin:
                    self.stdin.write(feed)
                self._process.join(timeout)
            finally:
                self.kill()
                self.wait()
            return tuple(output.result() for output in outputs)
