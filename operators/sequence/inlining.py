"""How the small functions that run for every event are compiled."""

from typing import cast

from numba.extending import register_jitable

from state.arrays import Function


def inlined(function: Function) -> Function:
    """Let kernels call `function` at no cost. It must not allocate or return an array.

    Calling one kernel from another counts references to every array passed, which costs more than
    the mixture itself. Called from Python, `function` stays plain Python.

    numba's disk cache watches only a kernel's own file: after editing such a function, delete this
    package's `__pycache__`.
    """
    register = register_jitable(_nrt=False, forceinline=True, error_model="numpy")
    return cast(Function, register(function))
