"""Runs one provider and ends all of its descendants afterwards. The node executes this file as a script.

    python supervisor.py program PATH [ARGUMENT...]
    python supervisor.py module NAME [ARGUMENT...]

The supervisor is a child subreaper (see prctl(2)), so every orphaned descendant of the provider becomes its child,
whatever that process does with its session or environment. It writes `exit CODE` or `signal NUMBER` to
STATUS_DESCRIPTOR, preceded by the line `errno NUMBER` if exec failed. When its stdin is closed, also because the node
was killed, it terminates the descendants and exits.

It starts for every run, so it imports as little as possible.
"""

import ctypes
import errno
import os
import select
import signal
import sys
import time

STATUS_DESCRIPTOR = 3
# A program's environment arrives under this prefix, so that variables like LD_LIBRARY_PATH do not affect Python.
ENVIRONMENT_PREFIX = "INFOSYS_PROVIDER_"
GRACE_SECONDS = 1  # between SIGTERM and SIGKILL
_KILL_SECONDS = 5  # a process in uninterruptible sleep, or of another user, is abandoned after this time
_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    """Fork the provider that `sys.argv` names, and supervise it."""
    mode, *arguments = sys.argv[1:]
    os.setsid()
    os.set_inheritable(STATUS_DESCRIPTOR, False)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    provider_pid = os.fork()
    if provider_pid:
        os.close(sys.stdout.fileno())
        try:
            _wait_for_stdin_close(provider_pid)
        finally:
            _terminate_descendants(provider_pid)
        os._exit(0)
    os.setsid()  # so that `kill 0` in the provider does not reach the supervisor
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    if mode == "module":
        _run_module(arguments)
    else:
        _execute_program(arguments)


def _run_module(arguments: list[str]) -> None:
    """Run a bundled provider in this interpreter, which saves starting a second one."""
    import runpy

    os.close(STATUS_DESCRIPTOR)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


def _execute_program(arguments: list[str]) -> None:
    environment = {
        name.removeprefix(ENVIRONMENT_PREFIX): value
        for name, value in os.environ.items()
        if name.startswith(ENVIRONMENT_PREFIX)
    }
    for signal_number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and exec would preserve that
        signal.signal(signal_number, signal.SIG_DFL)
    try:
        os.execve(arguments[0], arguments, environment)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script without a #! line, which execvp(3) also gives to the shell
            os.execve("/bin/sh", ["/bin/sh", *arguments], environment)
        os.write(STATUS_DESCRIPTOR, f"errno {error.errno}\n".encode())
        os._exit(127)


def _wait_for_stdin_close(provider_pid: int) -> None:
    wakeup_reader, wakeup_writer = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda signal_number, frame: None)
    while True:
        exit_code = _reap_children().get(provider_pid)
        if exit_code is not None:
            status_line = f"signal {-exit_code}\n" if exit_code < 0 else f"exit {exit_code}\n"
            os.write(STATUS_DESCRIPTOR, status_line.encode())
        readable, _, _ = select.select([sys.stdin, wakeup_reader], [], [])
        if sys.stdin in readable:
            return
        os.read(wakeup_reader, 4096)


def _reap_children() -> dict[int, int]:
    """Return the exit code of each child that has ended, by pid."""
    exit_codes = {}
    while True:
        try:
            pid, wait_status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            break
        if not pid:
            break
        exit_codes[pid] = os.waitstatus_to_exitcode(wait_status)
    return exit_codes


def _has_running_children() -> bool:
    _reap_children()
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _terminate_descendants(provider_pid: int) -> None:
    if not _has_running_children():
        return
    _signal_descendants(provider_pid, signal.SIGTERM)
    start_time = time.monotonic()
    while _has_running_children():
        elapsed_seconds = time.monotonic() - start_time
        if elapsed_seconds > _KILL_SECONDS:
            return
        if elapsed_seconds > GRACE_SECONDS:
            _signal_descendants(provider_pid, signal.SIGKILL)
        time.sleep(0.01)


def _signal_descendants(provider_pid: int, signal_number: int) -> None:
    descendants = _list_children(os.getpid())
    for pid in descendants:
        descendants += _list_children(pid)
    # A kernel without /proc/PID/task/TID/children lists nothing. The provider's process group is then the best guess.
    for target in descendants or [-provider_pid]:
        try:
            os.kill(target, signal_number)
        except ProcessLookupError, PermissionError:
            continue


def _list_children(pid: int) -> list[int]:
    children: list[int] = []
    try:
        for thread_id in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread_id}/children", "rb") as file:
                children += map(int, file.read().split())
    except OSError:  # the process has ended
        pass
    return children


if __name__ == "__main__":
    main()
