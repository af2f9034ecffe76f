import h5py
import numpy as np
import pytest
from PIL import Image

import minigrad as mg
from minigrad import data
from minigrad.data import array_files, images


def test_npz(tmp_path, monkeypatch):
    path = tmp_path / "d.npz"
    np.savez_compressed(path, x=np.eye(30), names=["a", "b"])
    assert {name: array.tolist() for name, array in data.read_npz(path).items()} == {
        "x": np.eye(30).tolist(),
        "names": ["a", "b"],
    }
    monkeypatch.setattr(array_files, "MAX_NPZ_BYTES", 1000)
    with pytest.raises(mg.MinigradError, match=r"limit.*HDF5"):
        data.read_npz(path)


def test_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.array([{}], object))
    with pytest.raises(mg.MinigradError, match=r"d\.npz.*pickle"):
        data.read_npz(tmp_path / "d.npz")


def test_hdf5_stays_on_disk_and_closes_with_its_datasets(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file["train/x"] = np.eye(3)
    found = data.read_hdf5(tmp_path / "d.h5")
    assert list(found) == ["train/x"] and isinstance(found["train/x"], h5py.Dataset)
    assert found["train/x"][1].tolist() == [0, 1, 0]
    del found
    h5py.File(tmp_path / "d.h5", "w").close()  # fails while the file is open for reading


@pytest.mark.parametrize("read", [data.read_npz, data.read_hdf5, data.read_idx, data.read_table])
def test_a_missing_or_foreign_file_is_named(tmp_path, read):
    with pytest.raises(FileNotFoundError, match="absent"):
        read(tmp_path / "absent")
    (tmp_path / "foreign").write_bytes(b"PK\x03\x04 and no more")
    for path in (tmp_path / "foreign", tmp_path):
        with pytest.raises(mg.MinigradError, match=path.name):
            read(path)


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def test_images_as_people_save_them(tmp_path):
    save(tmp_path / "dog" / "0.png", Image.new("RGB", (6, 4), (200, 10, 30)))
    save(tmp_path / "dog" / "1.PNG", Image.new("RGBA", (6, 4), (0, 0, 0, 0)))
    save(tmp_path / "dog" / "2.png", Image.fromarray(np.full((4, 6), 257 * 100, np.uint16)))
    save(tmp_path / "dog" / "more" / "3.gif", Image.new("L", (60, 40), 70))
    sideways, exif = Image.new("L", (4, 6)), Image.Exif()
    sideways.putpixel((0, 5), 255)
    exif[0x0112] = 6
    save(tmp_path / "cafe\u0301" / "0.png", sideways, exif=exif)
    save(tmp_path / ".thumbnails" / "0.png", sideways)
    (tmp_path / "dog" / "._0.png").write_text("resource fork")
    (tmp_path / "dog" / "Thumbs.db").touch()
    (tmp_path / "empty").mkdir()

    folder = data.ImageFolder(tmp_path)
    x, y = next(iter(data.Loader(folder)))
    assert (folder.classes, y.tolist(), x.shape, x.dtype) == (["café", "dog"], [0, 1, 1, 1, 1], (5, 3, 4, 6), np.uint8)
    assert x[:, :, 0, 0].tolist() == [[255] * 3, [200, 10, 30], [255] * 3, [100] * 3, [70] * 3]
    assert data.ImageFolder(tmp_path, size=2, channels=1)[1][0].shape == (1, 2, 2)


def test_grey_images_get_one_channel_and_bad_ones_are_named(tmp_path, monkeypatch):
    with pytest.raises(mg.MinigradError, match="no folders with images"):
        data.ImageFolder(tmp_path)
    save(tmp_path / "a" / "0.jpg", Image.new("RGB", (5, 5), (9, 9, 9)))
    assert data.ImageFolder(tmp_path)[0][0].shape == (1, 5, 5)
    (tmp_path / "a" / "1.jpg").write_text("not a picture")
    with pytest.raises(mg.MinigradError, match=r"1\.jpg cannot be read as an image"):
        data.ImageFolder(tmp_path)
    monkeypatch.setattr(images, "MAX_PIXELS", 10)
    with pytest.raises(mg.MinigradError, match="5 × 5 pixels, past the limit"):
        data.ImageFolder(tmp_path)
