"""Names for the array types that cross module borders."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]


class Size(NamedTuple):
    """In pixels and in OpenCV's order, so it can be passed as `dsize`."""

    width: int
    height: int

    @classmethod
    def of(cls, image: Array) -> "Size":
        return cls(image.shape[1], image.shape[0])

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"
