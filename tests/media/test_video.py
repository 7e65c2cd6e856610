from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from support import create_texture, save_text

from drupe import DrupeError
from drupe.media.video import VideoReader, write_video

FRAMES = [create_texture(2 + index, (192, 128)) for index in range(40)]


def save_video(path, frames, codec="libx264", rotation_degrees=0, container_options=None):
    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream(codec, 10, {"x265-params": "log-level=none"} if codec == "libx265" else {})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.set_display_rotation(rotation_degrees)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("rotation_degrees", [0, 90, 180, -90])
def test_read_frames_applies_display_rotation(tmp_path, codec, rotation_degrees):
    frames = list(VideoReader(save_video(tmp_path / "果园.MOV", FRAMES[:4], codec, rotation_degrees)).read_frames())
    expected = np.rot90(FRAMES[0], rotation_degrees // 90)  # a display matrix rotates counterclockwise
    assert len(frames) == 4
    assert frames[0].size_wh == expected.shape[1::-1]
    assert np.abs(frames[0].to_array().astype(int) - expected).mean() < 12
    assert frames[0].to_array((32, 48), "gray").shape == (48, 32)


def test_variable_frame_rate_keeps_every_timestamp(tmp_path):
    timestamps = np.cumsum([0, *[1 / 60] * 5, *[1 / 7] * 5])
    write_video(tmp_path / "row.mp4", ((Fraction(seconds), FRAMES[0]) for seconds in timestamps))
    video = VideoReader(tmp_path / "row.mp4")
    assert [frame.seconds for frame in video.read_frames()] == pytest.approx(timestamps, abs=1e-3)
    assert video.damage_warning is None


@pytest.mark.parametrize(("suffix", "options"), [("mp4", {"movflags": "faststart"}), ("mkv", None), ("avi", None)])
def test_truncated_video_yields_readable_frames_and_warns(tmp_path, suffix, options):
    path = save_video(tmp_path / f"truncated.{suffix}", FRAMES, container_options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    video = VideoReader(path)
    assert 10 < len(list(video.read_frames())) < 30
    assert "cut off" in video.damage_warning


@pytest.mark.parametrize("text", ["", "not a video", "ffconcat version 1.0\nfile other.mp4\n"])
def test_reader_rejects_non_video_and_playlist(tmp_path, text):
    save_video(tmp_path / "other.mp4", FRAMES[:2])
    with pytest.raises(DrupeError, match=r"row\.mp4: not a readable video"):
        VideoReader(save_text(tmp_path / "row.mp4", text))


def read_arrays(path):
    return [frame.to_array().astype(int) for frame in VideoReader(path).read_frames()]


def test_reader_joins_several_files_into_one_recording(tmp_path):
    video = VideoReader([save_video(tmp_path / "a.mp4", FRAMES[:3]), save_video(tmp_path / "b.ts", FRAMES[3:5])])
    frames = list(video.read_frames())
    assert [frame.seconds for frame in frames] == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])
    assert np.abs(frames[3].to_array().astype(int) - FRAMES[3]).mean() < 12
    assert video.declared_duration_seconds == pytest.approx(0.5, abs=0.11)
    assert video.damage_warning is None


def test_reader_rejects_an_empty_sequence():
    with pytest.raises(DrupeError, match="at least one path"):
        VideoReader([])


@pytest.mark.parametrize(
    ("suffix", "codec"), [("ts", "libx264"), ("flv", "flv"), ("mpeg", "mpeg2video"), ("wmv", "wmv2")]
)
def test_reader_reads_other_containers(tmp_path, suffix, codec):
    video = VideoReader(save_video(tmp_path / f"row.{suffix}", FRAMES[:20], codec))
    assert len(list(video.read_frames())) == 20
    assert video.damage_warning is None


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "flv", "ts"])
def test_audio_longer_than_video_is_not_damage(tmp_path, suffix):
    with av.open(str(tmp_path / f"row.{suffix}"), "w") as container:
        video_stream = container.add_stream("libx264", 10, width=192, height=128)
        audio_stream = container.add_stream("aac", 8000, layout="mono")
        for frame in FRAMES[:5]:
            container.mux(video_stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24_000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux([*video_stream.encode(), *audio_stream.encode(silence), *audio_stream.encode()])
    video = VideoReader(tmp_path / f"row.{suffix}")
    assert len(list(video.read_frames())) == 5
    assert video.damage_warning is None


@pytest.mark.parametrize("first_field", ["tff", "bff"])
def test_read_frames_deinterlaces(tmp_path, first_field):
    scene = cv2.GaussianBlur(create_texture(1, (400, 128)), None, 1.5)
    fields = [scene[:, x : x + 192] for x in range(0, 120, 10)]
    is_first_field = (np.arange(128) % 2 == (first_field == "bff"))[:, None, None]
    woven = [np.where(is_first_field, *pair) for pair in zip(fields[::2], fields[1::2], strict=True)]
    with av.open(str(tmp_path / "row.mts"), "w") as container:
        stream = container.add_stream("libx264", 10, {"crf": "8"}, width=192, height=128)
        stream.codec_context.flags |= av.codec.context.Flags.interlaced_dct
        graph = av.filter.Graph()
        source = graph.add_buffer(width=192, height=128, format="rgb24", time_base=Fraction(1, 10))
        scaler = graph.add("scale", interl="1"), graph.add("format", "yuv420p")
        graph.link_nodes(source, graph.add("setfield", first_field), *scaler, graph.add("buffersink")).configure()
        for image in woven:
            graph.vpush(av.VideoFrame.from_ndarray(image, "rgb24"))
            container.mux(stream.encode(graph.vpull()))
        container.mux(stream.encode())
    frames = list(VideoReader(tmp_path / "row.mts").read_frames())
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(6) / 10)
    expected = fields[4].astype(int)
    assert np.abs(frames[2].to_array() - expected).mean() < 0.4 * np.abs(woven[2] - expected).mean()


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p10le"])
@pytest.mark.parametrize("is_woven", [False, True])
def test_read_frames_deinterlaces_only_combed_frames_without_a_flag(tmp_path, pixel_format, is_woven):
    scene = cv2.GaussianBlur(create_texture(1, (400, 128))[..., [0, 0, 0]], None, 1.5 if is_woven else 0.3)
    fields = [scene[:, x : x + 192] for x in range(0, 120, 10)]
    is_first_field = (np.arange(128) % 2 == 0)[:, None, None] | (not is_woven)
    with av.open(str(tmp_path / "row.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, {"crf": "8"}, width=192, height=128, pix_fmt=pixel_format)
        for pair in zip(fields[::2], fields[1::2], strict=True):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.where(is_first_field, *pair), "rgb24")))
        container.mux(stream.encode())
    with av.open(str(tmp_path / "row.mp4")) as container:
        stored_frame = list(container.decode())[2]
    stored = stored_frame.to_ndarray(format="rgb24", interpolation="AREA")
    actual = list(VideoReader(tmp_path / "row.mp4").read_frames())[2].to_array()
    assert not stored_frame.interlaced_frame
    if is_woven:
        assert np.abs(actual - fields[4].astype(int)).mean() < 0.4 * np.abs(stored - fields[4].astype(int)).mean()
    else:
        np.testing.assert_array_equal(actual, stored)


@pytest.mark.parametrize("rotation_degrees", [0, 90])
@pytest.mark.parametrize("stored_width", [144, 256])
def test_read_frames_applies_the_sample_aspect_ratio(tmp_path, stored_width, rotation_degrees):
    with av.open(str(tmp_path / "row.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, {"crf": "10"}, width=stored_width, height=128)
        stream.codec_context.sample_aspect_ratio = Fraction(192, stored_width)
        stream.set_display_rotation(rotation_degrees)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.resize(FRAMES[0], (stored_width, 128)), "rgb24")))
        container.mux(stream.encode())
    [image] = read_arrays(tmp_path / "row.mp4")
    assert np.abs(image - np.rot90(FRAMES[0], rotation_degrees // 90)).mean() < 12
