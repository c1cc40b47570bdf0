"""Confining a command on macOS: turns a `View`, which says what it may touch, into a `sandbox-exec` profile.

In a profile, the last rule that matches decides.
"""

import re
from collections.abc import Collection

from zuno.system.spawner import View

NETSTAT = ("/usr/sbin/netstat", "-an", "-p", "tcp")

# `com.apple.bsd.dirhelper` is left out on purpose. Without it, the C library gives `mktemp` and `xcrun` our $TMPDIR.
# With it they use the user's own temp folder, where `xcrun` keeps a list of programs that it later runs unconfined.
_BASE = """(version 1)
(deny default)
(allow process-fork process-exec sysctl-read pseudo-tty ipc-posix-sem ipc-posix-shm* file-read*)
(allow signal process-info* (target same-sandbox))
(allow file-write-data file-ioctl (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (subpath "/dev/fd"))
(allow file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.system.logger"))
(allow mach-lookup (global-name "com.apple.system.notification_center") (global-name "com.apple.logd"))
(allow system-socket (socket-domain AF_UNIX))
(allow network-bind network-inbound (local unix-socket (subpath (param "TEMP"))))
(allow network-outbound (remote unix-socket (subpath (param "TEMP"))))"""
# Another process's variables, such as the keys in Zuno's own, can be read unless both of these are denied by name.
# `(deny default)` does not cover the second.
_OTHER_PROCESSES = """(deny sysctl-read (sysctl-name-regex #"procargs"))
(deny process-info-pidinfo)
(allow process-info-pidinfo (target same-sandbox))"""
# What runtimes ask as they start. Java's question about the processor counts as a write, since it passes a value.
_RUNTIMES = """(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow mach-lookup (global-name "com.apple.PowerManagement.control"))
(allow user-preference-read)"""
# The Bash of macOS ignores $TMPDIR for here-documents, and first asks whether the folder may be written.
_HERE_DOCUMENTS = """(allow file-write-data (literal "/private/var/tmp") (literal "/private/tmp"))
(allow file-write* (regex #"^/private(/var)?/tmp/sh-thd[-.][^/]+$"))"""
# "localhost" matches neither the wildcard address nor ::ffff:127.0.0.1, to which servers and Java bind.
# Certificates are checked by a system service, also for a connection through Zuno's proxy.
_OFFLINE = """(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "localhost:*"))
(allow mach-lookup (global-name "com.apple.trustd.agent"))"""
# Names are resolved, and certificates checked, by system services.
_ONLINE = """(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow system-socket (socket-domain AF_SYSTEM) (socket-domain AF_ROUTE))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration") (global-name "com.apple.SecurityServer")
  (global-name "com.apple.ocspd") (global-name "com.apple.networkd"))"""
# The terminal that Zuno gives a command was opened outside the sandbox, so it lacks the `pty` extension of `_BASE`.
_TERMINAL = '(allow file-write-data file-ioctl (literal (param "TERMINAL")) (literal "/dev/tty"))'
_RULES = {
    "write": "(allow file-read* file-write* (subpath {path}))\n(deny file-write-unlink (literal {path}))",
    "read": "(allow file-read* (subpath {path}))\n(deny file-write* (subpath {path}))",
    # Metadata stays readable, or no path to an opening inside could be resolved.
    "hide": "(deny file-read* file-write* (subpath {path}))\n(allow file-read-metadata (subpath {path}))",
    "refuse": "(deny file-read-data file-write* (literal {path}))",
    # The path can be neither deleted nor renamed.
    "pin": "(deny file-write-unlink (literal {path}))",
}


def command_prefix(view: View, terminal: str | None, closed_ports: Collection[int] = ()) -> list[str]:
    """Return the `sandbox-exec` command that confines what follows it to this view.

    Without the network, the `closed_ports` of the loopback are out of reach too.
    Paths are passed as parameters, so none can be read as part of the profile.
    """
    rules, network, temp, _ = view
    lines = [_BASE, _OTHER_PROCESSES, _RUNTIMES, _HERE_DOCUMENTS, _ONLINE if network else _OFFLINE]
    if not network:
        lines += [f'(deny network-outbound (remote tcp "localhost:{port:d}"))' for port in sorted(closed_ports)]
    parameters = ["-D", f"TEMP={temp}"]
    if terminal:
        lines.append(_TERMINAL)
        parameters += ["-D", f"TERMINAL={terminal}"]
    pins_last = sorted(rules, key=lambda rule: rule[1] == "pin")  # so that no "write" rule overrides one
    for number, (path, access, _) in enumerate(pins_last):
        lines.append(_RULES[access].format(path=f'(param "P{number}")'))
        parameters += ["-D", f"P{number}={path}"]
    return ["/usr/bin/sandbox-exec", "-p", "\n".join(lines), *parameters]


def listening_ports(netstat: str) -> set[int]:
    """Return the ports that are listened on, given the output of `NETSTAT`, where a dot comes before each port."""
    return {int(port) for port in re.findall(r"(?m)^tcp\S* +\d+ +\d+ +\S+\.(\d+) +\S+ +LISTEN", netstat)}
