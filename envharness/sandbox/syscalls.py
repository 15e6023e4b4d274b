"""The system calls that hooks and commands may make. Every other one fails."""

import contextlib
import ctypes
import errno
import fcntl
import os
import socket
import termios

import pyseccomp
from pyseccomp import ALLOW, EQ, ERRNO, MASKED_EQ, Arg, SyscallFilter

from envharness.sandbox.kernel import OWN_PID

_COMPUTING = """
    brk mmap munmap mremap mprotect madvise futex sched_yield sched_getaffinity getrandom
    exit exit_group restart_syscall rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack pause
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage
    alarm setitimer getitimer getpid gettid getuid geteuid getgid getegid getrlimit uname
    read readv pread64 write writev lseek close dup dup2 dup3 poll ppoll select pselect6
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat
    getdents getdents64 getcwd
"""
_RUNNING_PROGRAMS = """
    fork vfork execve execveat wait4 waitid arch_prctl set_tid_address set_robust_list rseq prctl
    membarrier getcpu getppid getpgrp getpgid getsid getgroups getresuid getresgid getpriority
    sysinfo setrlimit umask rt_sigsuspend rt_sigtimedwait rt_sigpending signalfd signalfd4
    timer_create timer_settime timer_gettime timer_delete timerfd_create timerfd_settime
    pipe pipe2 eventfd eventfd2 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    sendto recvfrom sendmsg recvmsg shutdown getsockname getpeername getsockopt setsockopt
    chdir fchdir creat mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2
    link linkat symlink symlinkat mknod mknodat ftruncate pwrite64 preadv pwritev close_range
    fsync fdatasync msync flock fadvise64 sendfile copy_file_range splice statfs fstatfs
"""
# Landlock does not govern these, so they would reach any file that the user owns.
_CHANGING_METADATA = """
    chmod fchmod fchmodat chown fchown lchown fchownat utime utimes utimensat futimesat
"""
_NETWORKING = "socket socketpair bind listen accept accept4 connect sendmmsg recvmmsg"
_SIGNALLING = "kill tkill tgkill"
# Not F_SETOWN, which would aim SIGIO at another process.
_FILE_CONTROLS = ("F_DUPFD", "F_DUPFD_CLOEXEC", "F_GETFD", "F_SETFD", "F_GETFL", "F_SETFL")
_FILE_LOCKS = ("F_GETLK", "F_SETLK", "F_SETLKW")
_DEVICE_CONTROLS = ("TCGETS", "TIOCGWINSZ", "FIOCLEX", "FIONCLEX", "FIONBIO", "FIONREAD")
_NEW_NAMESPACES, _CLONE_PARENT = 0x7E020000, 0x8000
_SOCKET_KIND, _AS_A_TREE = 0xF, 2
_LANDLOCK_TRUNCATES, LANDLOCK_SCOPES_SIGNALS = 3, 6


def for_hooks(landlock: int) -> bytes:
    """Computing and reading: no socket, process, thread or signal to another process."""
    rules = _base(may_write=landlock > 0)
    _add(rules, ALLOW, _SIGNALLING, Arg(0, EQ, OWN_PID))
    return _compiled(rules)


def for_commands(landlock: int, contained: bool) -> bytes:
    """Ordinary programs, which can never leave their process group."""
    rules = _base(may_write=True)
    _add(rules, ALLOW, _RUNNING_PROGRAMS)
    _add(rules, ALLOW, "clone", Arg(0, MASKED_EQ, _NEW_NAMESPACES | _CLONE_PARENT, 0))
    _add(rules, ALLOW, "socketpair", Arg(1, MASKED_EQ, _SOCKET_KIND, socket.SOCK_STREAM))
    for name in _FILE_LOCKS:
        _add(rules, ALLOW, "fcntl", Arg(1, EQ, getattr(fcntl, name)))
    # Programs give up if these fail, so they succeed and do nothing.
    _add(rules, ERRNO(0), "setsid setpgid")
    _add(rules, ALLOW if contained else ERRNO(0), _CHANGING_METADATA)
    _add(rules, ERRNO(errno.ENOTSUP), "getxattr lgetxattr fgetxattr setxattr lsetxattr fsetxattr")
    _add(rules, ERRNO(errno.ENOTSUP), "listxattr llistxattr flistxattr fallocate")
    if contained:
        _add(rules, ALLOW, _NETWORKING)
    if contained or landlock >= _LANDLOCK_TRUNCATES:
        _add(rules, ALLOW, "truncate")
    if landlock >= LANDLOCK_SCOPES_SIGNALS:
        _add(rules, ALLOW, _SIGNALLING)
    return _compiled(rules)


def _base(may_write: bool) -> SyscallFilter:
    rules = SyscallFilter(ERRNO(errno.EPERM))
    rules.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
    with contextlib.suppress(OSError):  # It needs libseccomp 2.5, and only saves time.
        rules.set_attr(pyseccomp.Attr.CTL_OPTIMIZE, _AS_A_TREE)
    _add(rules, ALLOW, _COMPUTING)
    # Their flags lie behind a pointer, out of a filter's sight. libc falls back to the old calls.
    _add(rules, ERRNO(errno.ENOSYS), "clone3 openat2")
    _add(rules, ALLOW, "prlimit64", Arg(0, EQ, 0))
    for name in _FILE_CONTROLS:
        _add(rules, ALLOW, "fcntl", Arg(1, EQ, getattr(fcntl, name)))
    for name in _DEVICE_CONTROLS:
        _add(rules, ALLOW, "ioctl", Arg(1, EQ, getattr(termios, name)))
    flags = [(os.O_ACCMODE | os.O_CREAT | os.O_TRUNC, 0)]
    if may_write:
        # Never O_TRUNC without write access, which Landlock's first versions let through.
        flags = [(os.O_TRUNC, 0), (os.O_ACCMODE, os.O_WRONLY), (os.O_ACCMODE, os.O_RDWR)]
    for mask, value in flags:
        _add(rules, ALLOW, "open", Arg(1, MASKED_EQ, mask, value))
        _add(rules, ALLOW, "openat", Arg(2, MASKED_EQ, mask, value))
    return rules


def _add(rules: SyscallFilter, action: int, names: str, *conditions: Arg) -> None:
    for name in names.split():
        number = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)
        if number >= 0:  # Each architecture lacks some.
            rules.add_rule(action, number, *conditions)


def _compiled(rules: SyscallFilter) -> bytes:
    # Through libc, since conda's Pythons have no os.memfd_create.
    with os.fdopen(ctypes.CDLL(None).memfd_create(b"filter", 1), "w+b") as program:
        rules.export_bpf(program)
        program.seek(0)
        return program.read()
