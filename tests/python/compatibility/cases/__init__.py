"""Importing this package registers every case."""

from compatibility.cases import (  # noqa: F401
    captures,
    contexts,
    graphs,
    memory,
    memory_saver,
    settings,
    sharing,
)
