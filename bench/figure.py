"""One measurement of parchin, beside one of something else."""

from dataclasses import dataclass


@dataclass
class Figure:
    work: str
    peer: str
    unit: str
    ours: float
    theirs: float
    #: Bounds that `ours / theirs` must keep.
    least: float | None = None
    most: float | None = None
