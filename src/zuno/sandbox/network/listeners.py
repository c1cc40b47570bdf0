"""Asks Linux which TCP ports are listened on, as `ss` does. That takes some tens of microseconds."""

import errno
import ipaddress
import socket
import struct
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

DIAGNOSTICS = (16, socket.SOCK_RAW, 4)  # the arguments of `socket` for AF_NETLINK and NETLINK_SOCK_DIAG

_HEADER = struct.Struct("IHH8x")  # nlmsghdr: size, kind, flags
_QUERY = struct.Struct("BB2xI48x")  # inet_diag_req_v2: family, protocol, states
_ANSWER = struct.Struct("B3x2s2x16s44xI")  # inet_diag_msg: family, port, address, inode
_BY_FAMILY, _ERROR, _DONE = 20, 2, 3
_DUMP_REQUEST = 0x301
_LISTENING = 1 << 10


class Listener(Struct, frozen=True):
    """A socket that accepts connections on a loopback."""

    address: str  # where to connect to it
    inode: int  # tells it from an earlier socket on the same port


def read_listeners(kernel: socket.socket) -> dict[int, Listener]:
    """Return the listeners by port, in the network of a `DIAGNOSTICS` socket. Raises `OSError`.

    Where a port is listened on in both families, it is the one for IPv4.
    """
    listeners: dict[int, Listener] = {}
    for family in (socket.AF_INET, socket.AF_INET6):
        for answer in _dump(kernel, family):
            _, port, packed, inode = _ANSWER.unpack_from(answer)
            if address := _loopback_address(packed[:4] if family == socket.AF_INET else packed):
                listeners.setdefault(int.from_bytes(port), Listener(address, inode))
    return listeners


def host_listeners() -> dict[int, Listener]:
    """Return the listeners on the host's loopback, or none where the system does not tell."""
    try:
        with socket.socket(*DIAGNOSTICS) as kernel:
            return read_listeners(kernel)
    except OSError:
        return {}


def _dump(kernel: socket.socket, family: int) -> Iterator[bytes]:
    """Yield the kernel's record of each listening socket of a family. It has each part ready by the time it is read."""
    query = _QUERY.pack(family, socket.IPPROTO_TCP, _LISTENING)
    kernel.send(_HEADER.pack(_HEADER.size + len(query), _BY_FAMILY, _DUMP_REQUEST) + query)
    while data := kernel.recv(65_536):
        start = 0
        while start < len(data):
            size, kind, _ = _HEADER.unpack_from(data, start)
            body = data[start + _HEADER.size : start + size]
            if kind in (_ERROR, _DONE):
                if any(body[:4]) and family == socket.AF_INET:  # a kernel may well lack IPv6
                    raise OSError(errno.ENOTSUP, "this kernel has no tcp_diag")
                return
            yield body
            start += (size + 3) & ~3


@lru_cache(maxsize=16)
def _loopback_address(packed: bytes) -> str:
    """Return the loopback address that reaches a socket bound to this one, or "" if none does."""
    address = ipaddress.ip_address(packed)
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address  # as Java binds
    if address.is_unspecified:
        return "127.0.0.1" if address.version == 4 else "::1"
    return str(address) if address.is_loopback else ""
