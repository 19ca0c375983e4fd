import itertools
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from analog_depth_ros.files.images import encode
from analog_depth_ros.frames import SECOND
from analog_depth_ros.geometry.camera import Camera
from analog_depth_ros.geometry.poses import rigid
from analog_depth_ros.recordings.decode import depth_of, frame_of, pose_of, stamp_of
from analog_depth_ros.recordings.encode import (
    CAMERA_INFO,
    CLOUD,
    COMPRESSED_IMAGE,
    IMAGE,
    ODOMETRY,
    POSE,
    SCAN,
    Messages,
)
from helpers import ROOT, SMALL, VIEW, picture, rendered

qos = pytest.importorskip("rclpy.qos", reason="needs rclpy")

from analog_depth_ros.ros.messages import make, message_type  # noqa: E402

SCRIPTED = Path(__file__).with_name("scripted_node.py")
CAMERA = Camera.from_fov(VIEW, 90)
LATCHED = qos.QoSProfile(depth=1, durability=qos.DurabilityPolicy.TRANSIENT_LOCAL)


class Feed:
    """Publishes a changing picture with rising stamps each time it is called."""

    def __init__(self, probe, topic="image", kind=IMAGE, profile=10):
        self.publisher, self.kind = probe.publisher(topic, kind, profile), kind
        self.count, self.stamps = itertools.count(), []

    def __call__(self, change=lambda message: None, tint=1):
        index = next(self.count)
        self.stamps.append(7 * SECOND + index * 20_000_001)
        messages = Messages(make, self.stamps[-1], "fpv")
        image = np.roll(picture() * np.array(tint), index, 1).astype(np.uint8)
        message = messages.image(image)
        if self.kind == COMPRESSED_IMAGE:
            data = np.frombuffer(encode(image, ".jpg"), np.uint8)
            message = make(self.kind, header=messages.header, format="jpeg", data=data)
        change(message)
        self.publisher.publish(message)


@pytest.mark.parametrize(
    ("topic", "kind", "profile"),
    [
        ("fpv/raw", IMAGE, 10),
        ("fpv/raw", IMAGE, qos.qos_profile_sensor_data),
        ("fpv/raw/compressed", COMPRESSED_IMAGE, 10),
    ],
    ids=["reliable", "best effort", "compressed"],
)
def test_depth_arrives_with_the_stamps_of_its_images(probe, bundle, topic, kind, profile):
    probe.start("depth_node", "image:=fpv/raw", engine=bundle.folder, camera_tilt_deg=20)
    depths, clouds = probe.listen("relative/image", IMAGE), probe.listen("relative/points", CLOUD)
    previews, metric = probe.listen("preview", IMAGE), probe.listen("depth/image", IMAGE)
    probe.until(lambda: probe.health()["reason"] == f"no image on {probe.namespace}/fpv/raw")
    feed = Feed(probe, topic, kind, profile)
    probe.until(
        lambda: (
            min(map(len, (depths, clouds, previews))) >= 5 and probe.health()["state"] == "relative"
        ),
        feed,
    )
    assert {stamp_of(message) for message in (*depths, *clouds, *previews)} <= set(feed.stamps)
    assert depth_of(depths[-1]).shape == SMALL[::-1]
    assert np.nanmin(depth_of(depths[-1])) > 0
    assert clouds[-1].header.frame_id == "relative_optical_frame"
    assert not metric
    assert probe.log.count("Metres need") == 1
    (info,) = probe.node.get_subscriptions_info_by_topic(f"{probe.namespace}/{topic}")
    assert (info.qos_profile.reliability == qos.ReliabilityPolicy.RELIABLE) == (profile == 10)


@pytest.mark.parametrize(
    "profile", [10, qos.qos_profile_sensor_data], ids=["reliable", "best effort"]
)
def test_only_the_newest_frame_waits_when_they_come_ten_times_too_fast(probe, profile):
    probe.start("depth_node", script=SCRIPTED)
    depths, feed = probe.listen("relative/image", IMAGE), Feed(probe, profile=profile)
    probe.health()
    probe.until(lambda: len(depths) >= 8, feed, period_s=0.02)
    before = len(depths)
    feed()
    probe.until(lambda: stamp_of(depths[-1]) == feed.stamps[-1])
    assert len(depths) - before <= 3
    probe.until(lambda: "no image" in probe.health()["reason"])
    assert int(probe.health()["dropped_frames"]) > 2 * len(depths)
    assert float(probe.health()["latency_ms"]) >= 200


def test_bad_messages_and_engine_errors_are_reported_and_survived(probe):
    probe.start("depth_node", script=SCRIPTED)
    depths, feed = probe.listen("relative/image", IMAGE), Feed(probe)
    for fault, cause in (
        ({"change": lambda message: setattr(message, "encoding", "nv99")}, "'nv99' is unknown"),
        ({"change": lambda message: setattr(message, "height", 999)}, "does not fit"),
        ({"tint": (1, 0.2, 0.2)}, "out of memory"),
        ({"tint": 0}, "black screen"),
    ):
        probe.until(
            lambda cause=cause: cause in probe.health()["reason"], lambda fault=fault: feed(**fault)
        )
        assert probe.health()["state"] == "rejected"
    assert not depths
    probe.until(lambda: depths, feed)
    # An error in the middle of a sequence may have spoilt the window, so that starts again.
    probe.until(lambda: "memory" in probe.health()["reason"], lambda: feed(tint=(1, 0.2, 0.2)))
    failed_ns = feed.stamps[-1]
    probe.until(lambda: stamp_of(depths[-1]) > failed_ns, feed)


def test_a_hanging_engine_is_reported_as_stalled_until_it_answers(probe, tmp_path, monkeypatch):
    monkeypatch.setenv("HANG_FILE", str(hang := tmp_path / "hang"))
    probe.start("depth_node", script=SCRIPTED)
    feed = Feed(probe)
    probe.until(lambda: probe.health()["state"] == "relative", feed)
    hang.touch()
    try:
        probe.until(lambda: probe.health()["state"] == "stalled", feed)
        assert probe.health()["reason"].startswith("the engine has not answered for ")
        assert probe.health()["rate_hz"] == "0.0"
        statuses = [report.status[0] for report in probe.received["/diagnostics"]]
        assert all(s.level == s.ERROR for s in statuses if s.message.startswith("stalled"))
    finally:
        hang.unlink()
    probe.until(lambda: probe.health()["state"] == "relative", feed)


@pytest.mark.parametrize("profile", ["10", "qos_profile_sensor_data"])
def test_a_stalled_subscriber_holds_up_no_other_and_resumes(probe, tmp_path, profile):
    (script := tmp_path / "planner.py").write_text(f"""
import rclpy
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import PointCloud2
rclpy.init()
node = rclpy.create_node("planner")
heard = lambda message: print("cloud", flush=True)
node.create_subscription(PointCloud2, "relative/points", heard, {profile})
try:
    rclpy.spin(node)
except (KeyboardInterrupt, rclpy.executors.ExternalShutdownException):
    pass
""")
    probe.start("depth_node", script=SCRIPTED)
    planner = probe.start("planner", script=script)
    clouds, feed = probe.listen("relative/points", CLOUD), Feed(probe)
    probe.until(lambda: clouds and "cloud\n" in probe.log, feed)
    planner.send_signal(signal.SIGSTOP)
    try:
        clouds.clear()
        probe.until(lambda: len(clouds) >= 30, feed)  # more than the shared memory holds
        heard = probe.log.count("cloud\n")
    finally:
        planner.send_signal(signal.SIGCONT)
    probe.until(lambda: probe.log.count("cloud\n") > heard + 12, feed)


def metric_outputs(probe):
    probe.start("depth_node", script=SCRIPTED, scale="model", cloud_stride=3)
    info = probe.publisher("camera_info", CAMERA_INFO, LATCHED)
    info.publish(Messages(make, 0, "fpv").camera_info(CAMERA))  # once, before the node is up
    kinds = {
        "image": IMAGE,
        "color": IMAGE,
        "confidence": IMAGE,
        "points": CLOUD,
        "camera_info": CAMERA_INFO,
    }
    heard = {name: probe.listen(f"depth/{name}", kind) for name, kind in kinds.items()}

    def common():
        return set.intersection(*({*map(stamp_of, messages)} for messages in heard.values()))

    probe.until(common, Feed(probe))
    return {
        name: next(m for m in messages if stamp_of(m) == min(common()))
        for name, messages in heard.items()
    }


def test_metres_come_with_their_camera_colour_and_cloud(probe):
    out = metric_outputs(probe)
    assert {message.header.frame_id for message in out.values()} == {"fpv"}
    np.testing.assert_allclose(depth_of(out["image"]), 2, rtol=1e-4)
    np.testing.assert_array_equal(
        out["camera_info"].p.reshape(3, 4)[:, :3].ravel(), out["camera_info"].k
    )
    assert not any(out["camera_info"].d)
    packed = np.frombuffer(out["points"].data, np.uint8).reshape(63, 84, 16)
    np.testing.assert_array_equal(
        packed[..., [14, 13, 12]], frame_of(out["color"], None).image[::3, ::3]
    )


def test_ros_own_cloud_reader_decodes_our_cloud(probe):
    reader = pytest.importorskip("sensor_msgs_py.point_cloud2", reason="needs sensor_msgs_py")
    points = reader.read_points(metric_outputs(probe)["points"], skip_nans=True)
    assert len(points) == 63 * 84
    np.testing.assert_allclose(points["z"], 2, rtol=1e-4)


def test_cv_bridge_decodes_our_images(probe):
    bridge = pytest.importorskip("cv_bridge", reason="needs cv_bridge").CvBridge()
    out = metric_outputs(probe)
    np.testing.assert_allclose(bridge.imgmsg_to_cv2(out["image"]), 2, rtol=1e-4)
    np.testing.assert_array_equal(
        bridge.imgmsg_to_cv2(out["color"]), frame_of(out["color"], None).image
    )


def test_parameters_are_described_and_simulated_time_is_followed(probe):
    probe.start("depth_node", script=SCRIPTED, use_sim_time="true")
    probe.until(lambda: probe.health()["state"] == "waiting")  # although no clock ticks yet
    clock = probe.publisher("/clock", "rosgraph_msgs/msg/Clock")
    tick = make("rosgraph_msgs/msg/Clock", clock=Messages(make, 42 * SECOND, "").header.stamp)
    probe.until(
        lambda: stamp_of(probe.received["/diagnostics"][-1]) == 42 * SECOND,
        lambda: clock.publish(tick),
    )
    service = message_type("rcl_interfaces/srv/DescribeParameters")
    client = probe.node.create_client(service, "depth_node/describe_parameters")
    probe.until(client.service_is_ready)
    answer = client.call_async(service.Request(names=["views", "max_range"]))
    probe.until(answer.done)
    views, max_range = answer.result().descriptors
    assert "keyframes" in views.description
    assert (views.integer_range[0].to_value, max_range.floating_point_range[0].from_value) == (
        100,
        0.5,
    )


@pytest.mark.parametrize(
    ("name", "parameters", "cause"),
    [
        ("depth_node", {"engine": "/absent"}, "not a bundle"),
        ("depth_node", {"views": 500}, "from 0 to 100"),
        ("depth_node", {"camera_tilt": 5}, "Did you mean 'camera_tilt_deg'"),
        ("camera_node", {"source": "/absent.mp4"}, "There is no file"),
    ],
)
def test_a_node_that_cannot_work_says_why_and_exits(probe, name, parameters, cause):
    assert probe.start(name, **parameters).wait(60) == 1
    assert cause in probe.log


@pytest.mark.parametrize("own_clock", [False, True], ids=["the node's clock", "another clock"])
def test_a_late_picture_never_stands_for_the_present(probe, own_clock):
    """Each picture shows a wall 2 m away, which the body has been nearing ever since."""
    speed, start_ns, latency_ns = 0.6, time.time_ns(), SECOND // 10
    settings = {"capture_latency": 0.1, "obstacles": "true"}
    probe.start("depth_node", script=SCRIPTED, scale="model", **settings)
    probe.start("scan_node", **settings)
    info, odom = probe.publisher("camera_info", CAMERA_INFO), probe.publisher("odom", ODOMETRY)
    feed, depths, heard = Feed(probe), [], []

    def now_ns():
        return time.time_ns() - own_clock * (start_ns - 100 * SECOND)

    def hear_depth(message):
        depths.append((stamp_of(message), now_ns()))

    def hear(scan, ahead):
        """Where the pictures turn late, the scan node may not have had the same one last."""
        if depths and not np.isnan(scan.ranges[ahead]):
            recent = [exposed for exposed, when in depths if when > depths[-1][1] - SECOND // 2]
            heard.append((max(recent), stamp_of(scan), now_ns(), scan.ranges[ahead]))

    probe.node.create_subscription(message_type(IMAGE), "depth/image", hear_depth, 10)
    for topic, ahead in ("scan", 36), ("obstacles", 0):
        probe.node.create_subscription(message_type(SCAN), topic, partial(hear, ahead=ahead), 10)
    exposures, first_ns = set(), now_ns()

    def fly(late_s):
        position = np.array([speed * (now_ns() - first_ns) / SECOND, 0, 1])
        odom.publish(Messages(make, now_ns(), "odom").odometry(rigid(np.eye(3), position)))
        exposures.add(exposed_ns := now_ns() - round(late_s * SECOND))
        messages = Messages(make, exposed_ns + latency_ns, "fpv")
        info.publish(messages.camera_info(CAMERA))
        feed(lambda message: setattr(message, "header", messages.header))

    def ages_s():
        return np.array([(when - exposed) / SECOND for exposed, _, when, _ in heard])

    probe.until(lambda: len(heard) > 20 and probe.health()["state"] == "metric", lambda: fly(0.1))
    probe.until(lambda: (ages_s() > 1.4).sum() > 8, lambda: fly(1.3))
    probe.until(lambda: float(probe.health()["latency_ms"]) > 4000, lambda: fly(4))
    assert probe.health()["state"] == "relative"
    assert probe.health()["reason"].startswith("the picture is 4.")
    assert {exposed for exposed, _ in depths} <= exposures
    _, stamps_ns, whens_ns, aheads = np.array(heard).T
    assert 0 <= np.median((whens_ns - stamps_ns)[ages_s() > 1.4]) < 0.7 * SECOND
    ratios = aheads / (2 - speed * ages_s())
    assert ratios.max() < 1.25
    # This wall recedes with each picture, so the map rightly keeps a nearer one for a while.
    assert np.median(ratios[ages_s() < 1]) > 0.5
    assert aheads[ages_s() > 1.3].max() > 0.3, "the flight is subtracted only once"


def test_with_a_network_rate_the_frames_that_come_during_a_pass_get_depth_too(probe):
    probe.start("depth_node", script=SCRIPTED, network_rate=4.0)  # each 13th, by their stamps
    depths, feed = probe.listen("relative/image", IMAGE), Feed(probe)
    probe.until(lambda: len(depths) >= 30, feed, period_s=0.1)
    stamps = [stamp_of(each) for each in depths]
    assert len(stamps) > 0.8 * (feed.stamps.index(stamps[-1]) - feed.stamps.index(stamps[0]))


def test_a_slow_network_gets_metres_and_a_pose_from_the_frames_between_its_passes(probe, tmp_path):
    """It sees every fifteenth frame or so. The oracle knows a frame by a number in its corner."""
    (script := tmp_path / "slow.py").write_text(f"""
import sys, time
sys.path.insert(0, {str(ROOT / "tests")!r})
from analog_depth_ros.ros import depth_node
from helpers import oracle_pipeline, rendered
engine, views = oracle_pipeline().engine, rendered()[1]
def upload(image):
    engine.runtime.depth_m = views[round(image[2, 2, 0] / 4)][1].depth_m
    time.sleep(0.75)
engine.runtime.upload = upload
depth_node.open_engine = lambda config: engine
depth_node.main()
""")
    probe.start("depth_node", script=script, max_age=60)
    kinds = {"odom": ODOMETRY, "camera_info": CAMERA_INFO, "image": IMAGE}
    odom, info, images = (probe.publisher(*each, 100) for each in kinds.items())
    depths, poses = probe.listen("depth/image", IMAGE), probe.listen("camera/pose", POSE)
    views, count, truth = rendered()[1], itertools.count(), {}

    def feed():  # back and forth
        index = next(count)
        number, stamp_ns = abs(index % 78 - 39), (100 + index) * SECOND // 10
        view, messages = views[number][1], Messages(make, stamp_ns, "map")
        truth[stamp_ns], image = view, view.image.copy()
        image[:8, :8] = 4 * number
        odom.publish(messages.odometry(view.world_from_body))
        info.publish(messages.camera_info(CAMERA))
        images.publish(messages.image(image))

    probe.until(lambda: depths and poses and poses[-1].header.frame_id == "map", feed)
    view = truth[stamp_of(depths[0])]
    assert np.nanmedian(depth_of(depths[0]) / view.depth_m) == pytest.approx(1, abs=0.1)
    found, true = pose_of(poses[-1]).matrix, truth[stamp_of(poses[-1])].world_from_camera
    np.testing.assert_allclose(found, true, atol=0.15)
    probe.until(lambda: probe.health()["mount_source"] == "declared")


def test_a_short_soak_with_random_faults_invents_no_depth_and_does_not_grow():
    script = (
        "from benchmarks.node import Size, measure;"
        "rows = list(measure(Size(160, 120), Size(160, 120), 1200, 100, faults=True, parts=3));"
        "assert all(row[1] > 40 for row in rows) and rows[-1][-1] < rows[0][-1] + 10, rows"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, timeout=200)
