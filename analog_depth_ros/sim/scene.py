"""A ray caster for textured boxes: just enough of a world to have true depth and parallax."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from analog_depth_ros.arrays import Array
from analog_depth_ros.geometry.camera import Camera, pixel_rays

TEXTURE_PX = 512
TEXELS_PER_M = 64
HAZE, SKY = np.array([[205, 212, 220], [80, 135, 225]], np.float32)
CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T  # of a box: high or low along each axis
FACE_LIGHT = np.array([0.8, 0.95, 1.1], np.float32)  # by the axis that a face is normal to


@dataclass(frozen=True)
class Scene:
    """z is up. Box 0 is seen from inside: it is the room or, outdoors, the ground and the sky."""

    low_m: Array  # (boxes, 3)
    high_m: Array  # (boxes, 3)
    colours: Array  # (boxes, 3) RGB
    texture: Array  # (TEXTURE_PX, TEXTURE_PX, 3), about 1 on average
    visibility_m: float = 0.0  # set for outdoor scenes: haze hides 95% of what is this far

    def render(self, camera: Camera, world_from_camera: Array) -> tuple[Array, Array]:
        """RGB uint8, and depth in metres along the optical axis."""
        pose = world_from_camera.astype(np.float32)
        origin = pose[:3, 3, None, None]
        rays = np.einsum("ij,hwj->ihw", pose[:3, :3], pixel_rays(camera), order="C") + np.float32(
            1e-9
        )
        depth = np.empty(rays.shape[1:], np.float32)
        box = np.zeros(depth.shape, np.intp)
        corners = np.stack([self.low_m, self.high_m], 1).astype(np.float32)[..., None, None]
        for index, part in enumerate(self._outlines(camera, pose)):
            a, b = (corners[index] - origin) / (rays[(..., *part)] if index else rays)
            enter, leave = np.minimum(a, b).max(0), np.maximum(a, b).min(0)
            if index == 0:
                depth[:] = leave
            else:
                hit = (enter > 0) & (enter < leave) & (enter < depth[part])
                depth[part][hit], box[part][hit] = enter[hit], index

        points = origin + rays * depth
        low, high = corners[..., 0, 0].transpose(1, 2, 0).take(box, 2)
        x, y, z = np.minimum(abs(points - low), abs(points - high))
        axis = np.where(z < np.minimum(x, y), 2, y < x)
        u = np.where(axis == 0, points[1], points[0]) + 1.7 * box
        v = np.where(axis == 2, points[1], points[2]) + 2.3 * axis
        pattern = self._pattern(u, v)
        if self.visibility_m:  # fine detail fades with distance, or it would alias
            pattern = 1 + (pattern - 1) / (1 + (depth / 15) ** 2)[..., None]
            pattern *= 1 + (self._pattern(u / 12, v / 12) - 1) / (1 + (depth / 120) ** 2)[..., None]
        image = pattern * self.colours.take(box, 0) * FACE_LIGHT.take(axis)[..., None]
        if self.visibility_m:
            depth[(box == 0) & (points[2] > 0.5)] = np.inf
            clarity = np.exp(-3 * depth / self.visibility_m)[..., None]
            blue = rays[2].clip(0, 1)[..., None] * min(1, self.visibility_m / 1000)
            image = image * clarity + (HAZE + blue * (SKY - HAZE)) * (1 - clarity)
        return cv2.GaussianBlur(image.clip(0, 255).astype(np.uint8), (3, 3), 0.6), depth

    def _outlines(self, camera: Camera, world_from_camera: Array) -> list[tuple[slice, slice]]:
        """The rows and columns that each box can cover."""
        corners = np.where(CORNERS[:, None], self.high_m, self.low_m) - world_from_camera[:3, 3]
        corners = corners @ world_from_camera[:3, :3]  # (8, boxes, 3)
        ahead = corners[..., 2] > 1e-3
        corners[~ahead] = 0, 0, 1
        pixels = camera.project(corners.reshape(-1, 3)).reshape(8, -1, 2)
        first = np.where(ahead.all(0)[:, None], pixels.min(0) - 1, 0)
        last = np.where(ahead.all(0)[:, None], pixels.max(0) + 2, np.inf)
        bounds = np.stack([first, last], 2).clip(0, max(camera.size)).astype(int)
        return [(slice(*rows), slice(*columns)) for columns, rows in bounds]

    def _pattern(self, u_m: Array, v_m: Array) -> Array:
        u, v = ((side * TEXELS_PER_M % TEXTURE_PX).astype(np.float32) for side in (u_m, v_m))
        return cv2.remap(self.texture, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def field(seed: int, visibility_m: float) -> Scene:
    """Buildings and trees on open ground, beside a free lane along x."""
    random = np.random.default_rng(seed)
    low, high = [(-900.0, -900.0, 0.0)], [(900.0, 900.0, 900.0)]
    colours = [random.uniform((70, 95, 50), (140, 140, 90))]
    for index in range(44):
        half, height = (
            (random.uniform(3, 9), random.uniform(4, 24))
            if index % 2
            else (0.35, random.uniform(3, 7))
        )
        x, y = random.uniform(0, 260), random.choice([-1, 1]) * (6 + half + random.exponential(22))
        low.append((x - half, y - half, 0.0))
        high.append((x + half, y + half, height))
        colours.append(
            random.uniform(110, 200) + random.normal(0, 15, 3)
            if index % 2
            else np.array([90.0, 65, 45])
        )
        if not index % 2:
            crown = random.uniform(1.2, 2.8)
            low.append((x - crown, y - crown, height))
            high.append((x + crown, y + crown, height + 2 * crown))
            colours.append(random.uniform((35, 80, 30), (80, 130, 60)))
    return Scene(
        np.array(low), np.array(high), np.array(colours, np.float32), _texture(random), visibility_m
    )


def hall(seed: int = 0) -> Scene:
    """A long room with crates and pillars on both sides of a free lane along x."""
    random = np.random.default_rng(seed)
    low, high = [(-2.0, -2.6, 0.0)], [(16.0, 2.6, 3.0)]
    for index in range(12):
        x, y = 1.8 + 1.1 * index, (-1) ** index * random.uniform(1.3, 2.1)
        pillar = index % 3 == 2
        half = 0.18 if pillar else random.uniform(0.25, 0.45)
        low.append((x - half, y - half, 0.0))
        high.append((x + half, y + half, 3.0 if pillar else random.uniform(0.5, 1.6)))
    colours = random.uniform(70, 210, (len(low), 3)).astype(np.float32)
    colours[0] = 175, 170, 160
    return Scene(np.array(low), np.array(high), colours, _texture(random))


def with_pole(scene: Scene, x_m: float, width_m: float = 0.08) -> Scene:
    """In the middle of the lane."""
    low, high = (x_m, -width_m / 2, 0), (x_m + width_m, width_m / 2, 3)
    return replace(
        scene,
        low_m=np.vstack([scene.low_m, low]),
        high_m=np.vstack([scene.high_m, high]),
        colours=np.vstack([scene.colours, scene.colours[1]]),
    )


def _texture(random: np.random.Generator) -> Array:
    """Panels with seams and patches, which give a tracker corners and a network perspective."""
    texture = np.ones((TEXTURE_PX, TEXTURE_PX, 3), np.float32)
    for _ in range(500):
        x, y = random.integers(TEXTURE_PX, size=2)
        width, height = random.integers(5, 30, size=2)
        texture[y : y + height, x : x + width] = random.uniform(0.7, 1.2) + random.normal(
            0, 0.03, 3
        )
    texture[::TEXELS_PER_M] *= 0.55
    texture[:, ::TEXELS_PER_M] *= 0.55
    return cv2.GaussianBlur(texture, (0, 0), 0.7)
