"""Timers and time slicing on top of the Twisted reactor."""
