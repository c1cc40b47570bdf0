import os
import sys

if not sys.flags.safe_path and sys.path[0] == os.getcwd():
    del sys.path[0]  # `python -m` put the project there, whose modules would be imported in place of Zuno's own

from zuno.cli.main import main

main()
