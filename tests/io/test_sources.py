import shutil
from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from analog_depth_ros.config import Config
from analog_depth_ros.errors import UserError
from analog_depth_ros.frames import SECOND, Frame
from analog_depth_ros.io.encode import COMPRESSED_IMAGE, Messages
from analog_depth_ros.io.images import encode
from analog_depth_ros.io.mcap import McapWriter
from analog_depth_ros.io.sources import open_source
from helpers import picture

PICTURE = picture()[:188]


def frames_of(path, **settings):
    with open_source(str(path), Config(**settings)) as source:
        return list(source.frames)


def frames_before_the_error(path, cause):
    frames = []
    with pytest.raises(UserError, match=cause), open_source(str(path), Config()) as source:
        frames.extend(source.frames)
    return frames


def write_video(file, codec, ticks=range(30)):
    with av.open(str(file), "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream(codec, 25)
        stream.width, stream.height = 252, 188
        stream.pix_fmt = {"mjpeg": "yuvj420p", "ffv1": "bgr0"}.get(codec, "yuv420p")
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(np.roll(PICTURE, tick**2, 0), format="rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file


VIDEOS = [("a.avi", "mjpeg"), ("é: b.MP4", "libx264"), ("c.mkv", "libx264"), ("d.mkv", "ffv1")]


@pytest.mark.parametrize(("name", "codec"), VIDEOS)
def test_videos_keep_their_colours_and_times(tmp_path, name, codec):
    ticks = [0, 1, 2, 5, 6, 10]
    frames = frames_of(write_video(tmp_path / name, codec, ticks))
    assert [frame.stamp_ns for frame in frames] == [tick * SECOND // 25 for tick in ticks]
    assert abs(frames[0].image - PICTURE.astype(int)).mean() < (0.01 if codec == "ffv1" else 6)


@pytest.mark.parametrize(("name", "codec"), VIDEOS)
def test_a_cut_video_gives_its_frames_and_then_says_so(tmp_path, name, codec):
    file = write_video(tmp_path / name, codec)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    assert 0 < len(frames_before_the_error(file, "cut off")) < 30


def test_a_folder_is_read_as_people_count(tmp_path):
    for number, name in enumerate(["f1.PNG", "f2.png", "F10.Png"]):
        (tmp_path / name).write_bytes(encode(np.full((4, 4), number, np.uint8), ".png"))
    for stray in ("._f1.png", "Thumbs.db", "notes.txt"):
        (tmp_path / stray).write_text("stray")
    found = [(frame.stamp_ns, frame.image.max()) for frame in frames_of(tmp_path)]
    assert found == [(0, 0), (33333333, 1), (66666667, 2)]


def test_a_bag_brings_its_camera_and_each_pose_before_its_frame(flight_bag):
    newest_pose_ns, frames = -1, 0
    with open_source(str(flight_bag), Config()) as source:
        for event in source.events:
            if isinstance(event, Frame):
                assert newest_pose_ns >= event.stamp_ns
                assert event.camera.fx == pytest.approx(160)
                frames += 1
            else:
                newest_pose_ns = event.stamp_ns
    assert frames == source.count == 12
    with open_source(str(flight_bag), Config(odometry="none")) as source:
        assert all(isinstance(event, Frame) for event in source.events)


@pytest.mark.parametrize("form", ["ros1", "db3", "db3 without metadata"])
def test_other_bags(tmp_path, form):
    old = form == "ros1"
    types, path = (
        get_typestore(Stores.ROS1_NOETIC if old else Stores.ROS2_HUMBLE),
        tmp_path / ("a.bag" if old else "a"),
    )

    def make(kind, **fields):
        return types.types[kind](**fields | ({"seq": 0} if old and kind.endswith("Header") else {}))

    data = np.frombuffer(encode(PICTURE, ".png"), np.uint8)
    message = make(
        COMPRESSED_IMAGE, header=Messages(make, 7, "fpv").header, format="png", data=data
    )
    with rosbag1.Writer(path) if old else rosbag2.Writer(path, version=8) as writer:
        link = writer.add_connection("/fpv/image/compressed", COMPRESSED_IMAGE, typestore=types)
        writer.write(
            link,
            9,
            (types.serialize_ros1 if old else types.serialize_cdr)(message, COMPRESSED_IMAGE),
        )
    if "without" in form:
        (path / "metadata.yaml").unlink()
    (frame,) = frames_of(path)
    assert (frame.stamp_ns, frame.frame_id) == (7, "fpv")
    np.testing.assert_array_equal(frame.image, PICTURE)


def test_a_bag_that_lost_power_gives_what_it_has(flight_bag, tmp_path):
    file = shutil.copy(flight_bag, tmp_path / "cut.mcap")
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert 3 <= len(frames_before_the_error(file, "cut off")) < 12


def test_several_cameras_need_a_choice(tmp_path):
    with closing(McapWriter(tmp_path / "two.mcap")) as bag:
        for topic in ("left/image", "right/image"):
            bag.write(topic, 1, Messages(bag.make, 1, topic).image(PICTURE))
    with pytest.raises(UserError, match=r"/left/image, /right/image.*--image-topic"):
        frames_of(tmp_path / "two.mcap")
    assert frames_of(tmp_path / "two.mcap", image_topic="right/image")[0].frame_id == "right/image"


def test_a_device_is_read_until_it_is_unplugged(monkeypatch):
    class Capture:
        grabs = iter([True] * 3 + [False])

        def __init__(self, *arguments):
            self.isOpened, self.set, self.release = lambda: True, lambda *_: None, lambda: None

        def grab(self):
            cv2.GaussianBlur(np.zeros((1500, 1500), "f4"), (0, 0), 9)  # a frame takes a while
            return next(self.grabs)

        def retrieve(self):
            return True, PICTURE[..., ::-1]

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    frames = frames_before_the_error("/dev/null", "still plugged in")
    np.testing.assert_array_equal(frames[-1].image, PICTURE)


@pytest.mark.parametrize(
    ("name", "topic", "shapes"),
    [
        ("tiny_db3", "", [(2, 2)] * 3),
        ("noise.mcap", "/image", [(480, 640)]),
        ("noise.mcap", "/compressed_image", [(480, 640)]),
        ("ros1_raw.bag", "/spot/camera/hand_mono/image", [(171, 224)]),
        ("ros1_compressed.bag", "/spot/camera/hand_color/image/compressed", [(480, 640)]),
    ],
)
def test_bags_from_real_ros_tools(shared, name, topic, shapes):
    frames = frames_of(shared / "data/bags" / name, image_topic=topic, odometry="none")
    assert [frame.image.shape[:2] for frame in frames] == shapes
