from pathlib import Path


def running(command):
    """How many processes have exactly this command line. It needs Linux."""
    wanted, found = command.replace(" ", "\0").encode() + b"\0", 0
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += path.read_bytes() == wanted
        except OSError:
            continue
    return found
