"""Runs the program in a fork of a process that has imported torch and transformers, which saves seconds a command."""

import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.preloaded"])


def run_program(arguments, environment, folder, streams):
    from pprmctl.cli.main import main

    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.argv = ["pprmctl", *arguments]
    main()


def _read_all(stream):
    with stream, open(stream.fileno(), "rb", closefd=False) as file:
        return file.read()


def run_forked(arguments, feed, folder, seconds):
    """The exit status, standard output and standard error."""
    (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = (CONTEXT.Pipe(duplex=False) for _ in range(3))
    streams = (stdin, stdout, stderr)
    process = CONTEXT.Process(target=run_program, args=(arguments, dict(os.environ), folder or ".", streams))
    process.start()
    for stream in streams:
        stream.close()
    with ThreadPoolExecutor(2) as threads:
        outputs = [threads.submit(_read_all, stream) for stream in (from_stdout, from_stderr)]
        try:
            with suppress(BrokenPipeError), to_stdin, open(to_stdin.fileno(), "wb", closefd=False) as file:
                file.write(feed)
            process.join(seconds)
        finally:
            process.kill()
            process.join()
        return process.exitcode, *(output.result() for output in outputs)
