"""How the importer refuses a model."""

from collections import Counter
from typing import Any

from andon.errors import InputError


class UnsupportedError(InputError, NotImplementedError):
    """A valid model that Andon can't run. `counts` has each op or type, and how often it occurs."""

    def __init__(self, file: str, counts: Counter[str], curable: set[str] | None = None) -> None:
        self.file = file
        self.counts = counts
        self.curable = curable
        """Set when fixing the inputs' shapes, and the values of these ones, may cure it all."""
        lines = "".join(f"\n  {count} x {what}" for what, count in counts.most_common())
        cure = ""
        if curable is not None:
            what = f"values of {', '.join(sorted(curable))}" if curable else "shapes of the inputs"
            cure = f"\nGiving the {what} at import may help."
        super().__init__(f"{file}: Andon does not support:{lines}{cure}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file, self.counts, self.curable)


class RefusalError(Exception):
    """One node can't be imported. The importer notes it and goes on, so as to list them all.

    `inputs` is set when the node could be imported with more information. It names the model's
    inputs whose values are needed, and is empty when their shapes would be enough.
    """

    def __init__(self, what: str, inputs: frozenset[str] | None = None) -> None:
        super().__init__(what)
        self.inputs = inputs
