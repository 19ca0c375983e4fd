"""The depth node and, if asked for, the camera node, the scan node and RViz."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from analog_depth_ros.config import Config
from analog_depth_ros.geometry.poses import quaternion_from_rotation
from analog_depth_ros.scale.odometry import camera_mount

PACKAGE = "analog_depth_ros"
SETTINGS = {
    "source": "A V4L2 device, video, folder or bag. Starts the camera node.",
    "model": "Hub name or folder.",
    "adapter": "A folder written by `python -m offline distill`.",
    "engine": "A bundle written by `analog-depth export`.",
    "calibration": "A ROS, Kalibr or Gyroflow file.",
    "config": "A YAML file with any settings. The other arguments win.",
}
TOPICS = {
    "image": "The image topic. Its camera_info and /compressed are found beside it.",
    "odom": "An Odometry or PoseStamped topic. Also publishes the camera's mount.",
    "obstacles": "The topic that MAVROS takes a scan on. Starts the scan node.",
}
SWITCHES = {
    "scan": ("false", "Start the scan node."),
    "rviz": ("false", "Start RViz."),
    "tf": ("true", "With odom:=, publish base_link -> camera. Turn off if a URDF does."),
    "use_sim_time": ("false", "Follow /clock."),
}


def nodes(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    on = {name: given[name].lower() == "true" for name in SWITCHES}
    # Typed, or a folder named 2024 would reach the node as a number.
    parameters = {
        name: ParameterValue(given[name], value_type=str) for name in SETTINGS if given[name]
    }
    parameters |= {"obstacles": True} if given["obstacles"] else {}
    scan = on["scan"] or given["obstacles"]
    wanted = {"depth_node": True, "camera_node": given["source"], "scan_node": scan}
    started = [
        Node(
            package=PACKAGE,
            executable=name,
            parameters=[parameters | {"use_sim_time": on["use_sim_time"]}],
            remappings=[(topic, given[topic]) for topic in TOPICS if given[topic]],
            output="screen",
            on_exit=lambda _, context: None if context.is_shutdown else Shutdown(),
        )
        for name, start in wanted.items()
        if start
    ]
    if given["odom"] and on["tf"]:
        started.append(mount(Config.load(given["config"])))
    if on["rviz"]:
        layout = Path(get_package_share_directory(PACKAGE), "config", "depth.rviz")
        started.append(Node(package="rviz2", executable="rviz2", arguments=["-d", str(layout)]))
    return started


def mount(config: Config) -> Node:
    pose = camera_mount(config)
    names = "x", "y", "z", "qx", "qy", "qz", "qw", "frame-id", "child-frame-id"
    numbers = [f"{value:.6f}" for value in (*pose[:3, 3], *quaternion_from_rotation(pose[:3, :3]))]
    values = *numbers, "base_link", config.frame_id
    arguments = [
        word for name, value in zip(names, values, strict=True) for word in (f"--{name}", value)
    ]
    return Node(package="tf2_ros", executable="static_transform_publisher", arguments=arguments)


def generate_launch_description() -> LaunchDescription:
    texts = [
        DeclareLaunchArgument(name, default_value="", description=text)
        for name, text in (SETTINGS | TOPICS).items()
    ]
    switches = [
        DeclareLaunchArgument(
            name,
            default_value=default,
            description=text,
            choices=["true", "false", "True", "False"],
        )
        for name, (default, text) in SWITCHES.items()
    ]
    return LaunchDescription([*texts, *switches, OpaqueFunction(function=nodes)])
