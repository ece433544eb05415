"""The ``priorscope`` command."""
