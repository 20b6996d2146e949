"""The first code in a jail. It sets limits that cannot be lifted, and then becomes the command if there is one."""

import os
import resource
import sys

SCRATCH = "/dev/shm"


def limit_resources(memory: int, tasks: int) -> None:
    limits = {resource.RLIMIT_DATA: memory, resource.RLIMIT_AS: 8 * memory, resource.RLIMIT_NPROC: tasks}
    limits.update({resource.RLIMIT_NOFILE: 256, resource.RLIMIT_CORE: 0})
    for kind, wanted in limits.items():
        hard = resource.getrlimit(kind)[1]
        value = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(kind, (value, value))


def forbid_writing_to_pipes() -> None:
    """A read-only mount still lets a named pipe be written. Landlock does not, where the kernel has it."""
    import ctypes
    import struct

    create_ruleset, add_rule, restrict_self, write_file = 444, 445, 446, 2
    syscall = ctypes.CDLL(None).syscall
    ruleset = syscall(create_ruleset, struct.pack("Q", write_file), ctypes.c_size_t(8), 0)
    if ruleset < 0:
        return
    for path in (SCRATCH, "/dev/null"):
        opened = os.open(path, os.O_PATH)
        syscall(add_rule, ruleset, 1, struct.pack("=Qi", write_file, opened), 0)
        os.close(opened)
    if syscall(restrict_self, ruleset, 0) != 0:
        sys.exit("Landlock could not be applied")
    os.close(ruleset)


os.environ.clear()
limit_resources(int(sys.argv[1]), int(sys.argv[2]))
forbid_writing_to_pipes()
if len(sys.argv) > 3:
    import signal

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    search = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    os.execve("/bin/sh", ["sh", "-c", "--", sys.argv[3]], {"PATH": search, "TMPDIR": SCRATCH, "LC_ALL": "C.UTF-8"})
