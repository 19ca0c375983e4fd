"""Which pixels of a depth map would put points where nothing is."""

import cv2
import numpy as np

from analog_depth_ros.arrays import Array, Size, middle

EDGE_STEP = 1.05  # depth ratio to a neighbour; a floor seen at 3 degrees stays below it
LOW_CONFIDENCE = 0.15  # of the picture's median
NEAR_SHARE = 0.8  # of the median depth
THIN_SHARE = 1 / 32  # of the picture's width


def unreliable(depth: Array, confidence: Array, masked: Array | None) -> Array:
    """Streaks between two surfaces and unsure pixels, but never what stands out in front."""
    # A streak's pixels are well behind one neighbour and well before another. The nearest pixels
    # of an object have no neighbour in front of them, however thin it is.
    around = np.ones((3, 3), np.uint8)
    nearest, farthest = cv2.erode(depth, around), cv2.dilate(depth, around)
    bad: Array = (depth / EDGE_STEP > nearest) & (farthest / EDGE_STEP > depth)
    typical = middle(confidence[::8, ::8])
    if typical > 1:
        # A network is least sure of thin and near things, and those are what a drone hits.
        side = 2 * max(1, round(depth.shape[1] * THIN_SHARE / 4)) + 1  # at half size
        closed: Array = cv2.morphologyEx(
            depth[::2, ::2], cv2.MORPH_CLOSE, np.ones((side, side), "u1")
        )
        behind = cv2.resize(closed / EDGE_STEP, Size.of(depth), interpolation=cv2.INTER_NEAREST)
        near = depth < NEAR_SHARE * middle(depth[::8, ::8])
        bad |= ~near & (confidence < 1 + LOW_CONFIDENCE * (typical - 1)) & (behind < depth)
    return bad if masked is None else bad | masked
