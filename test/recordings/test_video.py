import cv2
import numpy as np
import pytest
import textured
from PIL import ExifTags, Image

from group3d import Config
from group3d.errors import InputError, ViewError
from group3d.recordings.formats import open_recording
from group3d.recordings.video import Photos, Video


@pytest.fixture
def rgb():
    return textured.lap()[0][0].rgb


def write_video(path, rgb, codec="mp4v", frames=30):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 30, rgb.shape[1::-1])
    for index in range(frames):
        writer.write(np.roll(rgb[..., ::-1], index, 1))
    writer.release()
    return path


def test_a_video_gives_ten_frames_a_second(tmp_path, rgb):
    video = open_recording(write_video(tmp_path / "my room é.MP4", rgb), Config(field_of_view_deg=90))
    lazy_views = list(video.lazy_views())
    assert isinstance(video, Video) and video.count == len(lazy_views) == 10
    assert (lazy_views[1].name, lazy_views[1].stamp_ns, lazy_views[1].role) == ("000003", 10**8, "undecided")
    view = lazy_views[1].decode()
    assert np.abs(view.rgb - np.roll(rgb, 3, 1).astype(float)).mean() < 6 and view.intrinsics[0, 0] == pytest.approx(
        120
    )
    roles = {lazy_view.name: lazy_view.role for lazy_view in video.lazy_views({"000004"})}
    assert roles.pop("000004") == "keyframe" and set(roles.values()) == {"support"}


def test_a_phone_held_upright_gives_upright_frames(tmp_path, rgb):
    path = write_video(tmp_path / "phone.mp4", rgb, frames=3)
    content = bytearray(path.read_bytes())
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = np.array([0, 65536, 0, -65536, 0], ">i4").tobytes()
    path.write_bytes(content)
    view = next(Video(path, Config()).lazy_views()).decode()
    assert np.abs(view.rgb - np.rot90(rgb, -1).astype(float)).mean() < 6 and np.isnan(view.intrinsics[0, 0])


def test_a_video_that_was_cut_short_is_read_as_far_as_it_goes_or_named(tmp_path, rgb, caplog):
    for path in (write_video(tmp_path / "a.avi", rgb, "MJPG"), write_video(tmp_path / "a.mp4", rgb)):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 3 <= len(list(Video(tmp_path / "a.avi", Config()).lazy_views())) <= 6 and "of its 30 frames" in caplog.text
    with pytest.raises(InputError, match="cannot decode"):
        Video(tmp_path / "a.mp4", Config())


def test_photos_come_upright_and_in_order_with_the_focal_length_of_their_exif(tmp_path, rgb):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 26
    Image.fromarray(np.rot90(rgb)).save(tmp_path / "IMG_10.JPG", exif=exif, quality=98)
    Image.fromarray(rgb).convert("RGBA").save(tmp_path / "IMG_9.png")
    for junk in ("._IMG_9.png", "Thumbs.db", "IMG_10.HEIC", "IMG_11.jpg"):
        (tmp_path / junk).write_bytes(b"junk")
    photos = open_recording(tmp_path, Config())
    plain, rotated, broken = photos.lazy_views()
    assert isinstance(photos, Photos) and (plain.name, rotated.name) == ("IMG_9", "IMG_10")
    assert np.array_equal(plain.decode().rgb, rgb) and np.isnan(plain.decode().intrinsics[0, 0])
    assert np.abs(rotated.decode().rgb - rgb.astype(float)).mean() < 3
    assert rotated.decode().intrinsics[0, 0] == pytest.approx(180.3, abs=0.1)
    with pytest.raises(ViewError, match=r"IMG_11\.jpg"):
        broken.decode()


def test_large_photos_are_shrunk_and_heic_is_named(tmp_path):
    (tmp_path / "a.heic").write_bytes(b"")
    with pytest.raises(InputError, match="export them as JPEG"):
        open_recording(tmp_path, Config())
    Image.new("RGB", (4000, 3000)).save(tmp_path / "a.jpg")
    view = next(Photos(tmp_path, Config(field_of_view_deg=90)).lazy_views()).decode()
    assert max(view.rgb.shape) <= 1280 and view.intrinsics[0, 0] == pytest.approx(view.rgb.shape[1] / 2)
