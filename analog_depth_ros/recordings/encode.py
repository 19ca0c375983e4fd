"""From arrays to ROS messages, for rclpy and for bags alike."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from analog_depth_ros.arrays import Array, Size
from analog_depth_ros.frames import BODY_FRAME, SECOND, Result
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.cloud import packed_cloud
from analog_depth_ros.geometry.poses import inverse, quaternion_from_rotation
from analog_depth_ros.obstacles.scan import MapView
from analog_depth_ros.recordings.preview import Preview
from analog_depth_ros.settings import LEVEL_FRAME, Config

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
IMAGE_TYPES = (
    IMAGE,
    COMPRESSED_IMAGE,
    FFMPEG_PACKET,
    "foxglove_msgs/msg/CompressedVideo",
)
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
CLOUD = "sensor_msgs/msg/PointCloud2"
SCAN = "sensor_msgs/msg/LaserScan"
GRID = "nav_msgs/msg/OccupancyGrid"
TF = "tf2_msgs/msg/TFMessage"
NUMBER = "std_msgs/msg/Float32"
ODOMETRY = "nav_msgs/msg/Odometry"
POSE = "geometry_msgs/msg/PoseStamped"
POSE_TYPES = (  # the best first
    ODOMETRY,
    POSE,
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
)
PX4_ODOMETRY = "px4_msgs/msg/VehicleOdometry"

RELATIVE_FRAME_ID = "relative_optical_frame"  # never under the body: it has no metres
RELATIVE_WORLD_ID = "relative_world"
FLOAT32 = 7

Make = Callable[..., Any]  # make("package/msg/Type", field=value, ...)


def without_transport(topic: str) -> str:
    """The name of the raw images, to which image_transport adds that of their compression."""
    return re.sub(r"/(compressed|compressedDepth|ffmpeg|foxglove|h26[45])$", "", topic)


class Messages:
    """Builds the messages that share one stamp and frame_id."""

    def __init__(self, make: Make, stamp_ns: int, frame_id: str) -> None:
        self.make = make
        sec, nanosec = divmod(stamp_ns, SECOND)
        stamp = make("builtin_interfaces/msg/Time", sec=sec, nanosec=nanosec)
        self.header = make("std_msgs/msg/Header", stamp=stamp, frame_id=frame_id)

    def image(self, pixels: Array) -> Any:
        """RGB uint8, or one channel of float32."""
        return self.make(
            IMAGE,
            header=self.header,
            height=pixels.shape[0],
            width=pixels.shape[1],
            encoding="rgb8" if pixels.ndim == 3 else "32FC1",
            is_bigendian=0,
            step=pixels[0].nbytes,
            data=_bytes(pixels),
        )

    def camera_info(self, camera: Camera) -> Any:
        whole = {"x_offset": 0, "y_offset": 0, "height": 0, "width": 0, "do_rectify": False}
        return self.make(
            CAMERA_INFO,
            header=self.header,
            height=camera.size.height,
            width=camera.size.width,
            distortion_model=camera.model,
            d=np.array(camera.distortion, float),
            k=camera.matrix.ravel(),
            r=np.eye(3).ravel(),
            p=(camera.matrix @ np.eye(3, 4)).ravel(),
            binning_x=0,
            binning_y=0,
            roi=self.make("sensor_msgs/msg/RegionOfInterest", **whole),
        )

    def cloud(self, points: Array) -> Any:
        """(H, W, 4) float32, as `packed_cloud` gives it, or (H, W, 3) without colour."""
        kind = "sensor_msgs/msg/PointField"
        fields = [
            self.make(kind, name=name, offset=4 * index, datatype=FLOAT32, count=1)
            for index, name in enumerate(("x", "y", "z", "rgb")[: points.shape[2]])
        ]
        return self.make(
            CLOUD,
            header=self.header,
            height=points.shape[0],
            width=points.shape[1],
            fields=fields,
            is_bigendian=False,
            point_step=4 * points.shape[2],
            row_step=points[0].nbytes,
            data=_bytes(points),
            is_dense=False,
        )

    def scan(
        self,
        ranges_m: Array,
        first_angle: float,
        limits_m: tuple[float, float],
        beyond_m: Array | tuple[()] = (),
    ) -> Any:
        """Sectors that fill the circle."""
        increment = 2 * math.pi / len(ranges_m)
        return self.make(
            SCAN,
            header=self.header,
            angle_min=first_angle,
            angle_max=first_angle + increment * (len(ranges_m) - 1),
            angle_increment=increment,
            time_increment=0.0,
            scan_time=0.0,
            range_min=limits_m[0],
            range_max=limits_m[1],
            ranges=ranges_m.astype(np.float32),
            intensities=np.nan_to_num(np.array(beyond_m, np.float32), neginf=limits_m[0]),
        )

    def obstacle_map(self, view: MapView) -> dict[str, Any]:
        """By topic."""
        info = self.make(
            "nav_msgs/msg/MapMetaData",
            map_load_time=self.header.stamp,
            resolution=view.cell_m,
            width=view.grid.shape[1],
            height=view.grid.shape[0],
            origin=self.pose(view.world_from_grid).pose,
        )
        return {
            "map/points": self.cloud(view.points[None].astype(np.float32)),
            "map/grid": self.make(GRID, header=self.header, info=info, data=view.grid.ravel()),
        }

    def transform(self, child: str, parent_from_child: Array) -> Any:
        transform = self._geometry(
            "Transform",
            translation=self._vector("Vector3", parent_from_child[:3, 3]),
            rotation=self._vector(
                "Quaternion", quaternion_from_rotation(parent_from_child[:3, :3])
            ),
        )
        return self._geometry(
            "TransformStamped", header=self.header, child_frame_id=child, transform=transform
        )

    def level_frame(self, level_from_body: Array) -> Any:
        """The transform that puts the scan's frame under this one, which is the body's."""
        return self.transform(LEVEL_FRAME, inverse(level_from_body))

    def path(self, poses: list[Any]) -> Any:
        return self.make("nav_msgs/msg/Path", header=self.header, poses=poses)

    def pose(self, matrix: Array) -> Any:
        position = self._vector("Point", matrix[:3, 3])
        orientation = self._vector("Quaternion", quaternion_from_rotation(matrix[:3, :3]))
        pose = self._geometry("Pose", position=position, orientation=orientation)
        return self.make(POSE, header=self.header, pose=pose)

    def odometry(self, world_from_body: Array) -> Any:
        still, unknown = self._vector("Vector3", np.zeros(3)), np.zeros(36)
        pose, twist = (
            self.pose(world_from_body).pose,
            self._geometry("Twist", linear=still, angular=still),
        )
        return self.make(
            ODOMETRY,
            header=self.header,
            child_frame_id=BODY_FRAME,
            pose=self._geometry("PoseWithCovariance", pose=pose, covariance=unknown),
            twist=self._geometry("TwistWithCovariance", twist=twist, covariance=unknown),
        )

    def _geometry(self, kind: str, **fields: Any) -> Any:
        return self.make(f"geometry_msgs/msg/{kind}", **fields)

    def _vector(self, kind: str, values: Array) -> Any:
        return self._geometry(kind, **dict(zip("xyzw", values.tolist(), strict=False)))


def _bytes(values: Array) -> Array:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


# In the order of publishing: a camera before its image, and the cheap before the costly.
OUTPUT_TOPICS = {
    "camera/mount": POSE,
    "camera/pose": POSE,
    "depth/scale_sigma": NUMBER,
    "depth/camera_info": CAMERA_INFO,
    "depth/image": IMAGE,
    "depth/color": IMAGE,
    "depth/confidence": IMAGE,
    "depth/points": CLOUD,
    "relative/camera_info": CAMERA_INFO,
    "relative/image": IMAGE,
    "relative/points": CLOUD,
    "preview": IMAGE,
}


class Presenter:
    """A result as the depth node's topics show it."""

    def __init__(self, config: Config, size: Size, cloud_stride: int = 1) -> None:
        """`cloud_stride` holds unless the settings give one."""
        self.preview = Preview(size, config.max_range)
        self._cloud_stride = config.cloud_stride or cloud_stride

    def message(self, make: Make, topic: str, result: Result) -> Any:
        """None if the result has nothing for this topic.

        `depth/*` has metres or nothing, and is stamped at exposure, where TF must look it up.
        """
        group, _, name = topic.partition("/")
        frame, depth = result.frame, result.depth
        if topic == "preview":
            return Messages(make, frame.stamp_ns, frame.frame_id).image(self.preview(result))
        if depth is None:
            return None
        exposed_ns = max(0, depth.exposed_ns)
        if topic == "camera/mount":
            return Messages(make, exposed_ns, BODY_FRAME).pose(depth.body_from_camera)
        if topic == "camera/pose":
            pose = depth.vision_pose
            return pose and Messages(make, exposed_ns, pose.frame_id or RELATIVE_WORLD_ID).pose(
                pose.world_from_camera
            )
        messages = Messages(make, exposed_ns, frame.frame_id)
        if group == "relative":
            messages = Messages(make, frame.stamp_ns, RELATIVE_FRAME_ID)
        if (values := depth.relative if group == "relative" else depth.metres) is None:
            return None
        if name == "scale_sigma":
            return make(NUMBER, data=float(depth.scale_sigma or 0))
        if name == "camera_info":
            return messages.camera_info(depth.camera)
        if name == "points":
            stride = self._cloud_stride
            return messages.cloud(packed_cloud(values, depth.color, depth.camera, stride))
        images = {"image": values, "color": depth.color, "confidence": depth.confidence}
        return messages.image(images[name])
