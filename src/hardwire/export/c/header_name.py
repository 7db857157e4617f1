"""Selection of a header name that does not collide with the names in system headers."""

import re

# With the suffix `_t`, these are types in ISO C, POSIX, glibc, newlib or avr-libc.
_TYPE_STEMS = (
    r"atomic_(u?int\w+|w?char\d*|ptrdiff|size)|posix_spawn\w+|pthread_\w+|thrd_start|tss_dtor"
    r"|reg_(errcode|syntax)|u_int\d+|u?int_farptr|(u_)?quad"
    r"|(blkcnt|fpos|fsblkcnt|fsfilcnt|glob|ino|off|rlim)(64)?|(c|d|in_)addr|(l|ll|imax|clock_)?div"
    r"|blksize|cc|clock|clockid|cnd|comparison_fn|cpu_set|dev|double|error|femode|fexcept|fpregset"
    r"|fsid|gid|greg|gregset|iconv|id|idtype|in_port|key|loff|mbstate|mcontext|mode|mqd|msglen"
    r"|msgqnum|mtx|nfds|nlink|pid|pthread|regex|register|regmatch|regoff|sa_family|sem|shmatt|sig"
    r"|sig_atomic|sigevent|sighandler|siginfo|sigset|sigval|socklen|speed|ssize|stack|suseconds"
    r"|tcflag|thrd|timer|tss|ucontext|uid|useconds|wctrans|wctype|wint|wordexp"
)
# With another suffix that the header uses, these are macros or functions, such as `wdt_reset`.
_FUNCTION_STEMS = r"aio|va|wdt"
# With `.h`, these would shadow a system header if their directory is on the include path.
_HEADER_STEMS = (
    r"alloca|dirent|dlfcn|endian|fcntl|netdb|paths|poll|sched|semaphore|std(align|atomic)|syslog"
    r"|termios|tgmath|threads|uchar|unistd"
)
_RESERVED_NAME_PATTERN = re.compile(
    f"(?!.*_machine$)({_TYPE_STEMS}|{_FUNCTION_STEMS}|{_HEADER_STEMS})"
)


def make_header_name(name: str) -> str:
    """Return `name`, with the suffix `_machine` if it is reserved. The function is idempotent.

    For example, "pid" gives "pid_machine", because POSIX defines `pid_t`.
    """
    return f"{name}_machine" if _RESERVED_NAME_PATTERN.fullmatch(name) else name
