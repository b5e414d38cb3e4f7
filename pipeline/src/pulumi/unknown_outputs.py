"""Loaded before a reader's program, as `sitecustomize`.

Pulumi's own marker for a value that is not known would make all of a stack's outputs
unknown, so the copy of the state has a text in its place. This turns that text into an
unknown value.
"""

import sys
from typing import Any

UNKNOWN = "[known after deploy]"


def patch(method: str) -> None:
    import pulumi

    original = getattr(pulumi.StackReference, method)

    def read(reference: pulumi.StackReference, name: Any) -> Any:
        return original(reference, name).apply(
            lambda value: pulumi.output.UNKNOWN if value == UNKNOWN else value
        )

    setattr(pulumi.StackReference, method, read)


# Pulumi also starts Python for other work, where its SDK may be missing.
if any("pulumi-language-python-exec" in word for word in getattr(sys, "orig_argv", [])):
    patch("get_output")
    patch("require_output")
