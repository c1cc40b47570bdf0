"""Killing a real `zuno run` at a seeded moment, and checking that nothing is lost. Linux only."""
