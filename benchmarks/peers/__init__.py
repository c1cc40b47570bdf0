"""Zuno beside other coding agents, all doing the same scripted work: `python -m benchmarks.peers --help`.

`agents` says how each is started and how its tools are called. `trial` runs one, cut off from the network and under
`meter`, against the model of `service`. `speed` fills the table of time and memory. `bill` fills that of dollars: it
plays the sessions of `moves`, at the charges of `cache`.
"""

from benchmarks import lab  # noqa: F401 (it puts the tests' `support` on the path)
