"""To record these, CNTK's image reader must find libjpeg 8, libpng 1.2, libtiff 5 and libjasper 1."""

import base64
import colorsys
import zipfile
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import ExifTags, Image

import cntk_bridge
from cntk_bridge import CNTKLib, StreamConfiguration
from cntk_bridge.readers.images import file, resampling
from tests.support.reading import drain, numbers_of, source_of

PICTURES = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 3), np.uint8)
PLANES = PICTURES.transpose(0, 3, 1, 2)[:, ::-1]  # blue, green, red


@pytest.fixture
def listing(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for i, picture in enumerate(PICTURES):
        Image.fromarray(picture).save(f"image {i}.bmp")
    numbers = " ".join(map(str, range(36)))
    corpus(
        '<?xml version="1.0"?>\n<opencv_storage><Channel>3</Channel><Row>3</Row><Col>4</Col>'
        '<MeanImg type_id="opencv-matrix"><rows>1</rows><cols>36</cols><dt>f</dt>'
        f"<data>{numbers}</data></MeanImg></opencv_storage>\n",
        "mean.xml",
    )
    return corpus("".join(f"{tmp_path}/image {i}.bmp\t{2 - i}\n" for i in range(3)), "map.txt")


def images(path, *transforms, api=cntk_bridge, kind="ImageDeserializer", **settings):
    return source_of([getattr(api.CNTKLib, kind)(path, "y", 3, "x", list(transforms))], api=api, **settings)


def planes(source):
    """Every image that is left, as channels, rows and columns."""
    return numbers_of(source, "x").reshape(-1, *source.StreamInfo("x").m_sampleLayout[::-1])


TRANSFORMS = {
    "none": [],
    **{x: [("Scale", 5, 7, 3, x)] for x in ("nearest", "linear", "cubic", "lanczos")},
    "scale and crop": [("Scale", 5, 5, 3, "linear", "crop")],
    "repeat the edge": [("Scale", 5, 5, 3, "linear", "pad")],
    "pad": [("Scale", 5, 5, 3, "linear", "pad", 90)],
    "mean": [("Scale", 4, 3, 3), ("Mean",)],
    "size": [("Crop", "center", (5, 3)), ("Scale", 5, 3, 3)],
    "side": [("Crop", "center", (0, 0), (0.75, 0.9)), ("Scale", 5, 5, 3)],
    "area": [("Crop", "center", (0, 0), (0, 0), (0.4, 0.4)), ("Scale", 4, 4, 3)],
}


@pytest.mark.parametrize("steps", TRANSFORMS.values(), ids=TRANSFORMS)
def test_pixels_and_labels(same_as_cntk, listing, steps):
    def scenario(api, device):
        transforms = [
            getattr(api.CNTKLib, f"Reader{x[0]}")(*x[1:] or [listing.parent / "mean.xml"]) for x in steps
        ]
        source = images(listing, *transforms, api=api)
        minibatch = source.GetNextMinibatch(3, device)
        return [np.array(minibatch[source.StreamInfo(name)].data) for name in "xy"]

    same_as_cntk(scenario, tolerance=1.5 / 255)  # OpenCV interpolates bytes in fixed point


@pytest.mark.parametrize(
    "form",
    [
        "image {i}.bmp\t{i}\r\n",
        "\n{i}\t.../image {i}.bmp\t{i} \t\n",
        '"image {i}.bmp"\t"{i}.0"\r',
        "all.zip@/inner/{i}.bmp\t{i}\n",
    ],
)
def test_map_files_as_people_save_them(listing, corpus, form):
    with zipfile.ZipFile("all.zip", "w") as archive:
        for i in range(3):
            archive.write(f"image {i}.bmp", f"inner/{i}.bmp")
    assert np.array_equal(
        planes(images(corpus("\ufeff" + "".join(form.format(i=i) for i in range(3))))), PLANES
    )


def test_a_damaged_archive_is_named(listing, corpus):
    with zipfile.ZipFile(path := listing.parent / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("image 0.bmp", "0.bmp")
    path.write_bytes(path.read_bytes()[:35] + b"\xff" + path.read_bytes()[36:])
    with pytest.raises(ValueError, match=r"line 1: cannot use 'all\.zip@/0\.bmp'"):
        images(corpus("all.zip@/0.bmp\t0"))


def test_base64(listing, corpus):
    files = [base64.b64encode((listing.parent / f"image {i}.bmp").read_bytes()) for i in range(3)]
    path = corpus(b"".join(b"%d\t%d\t%s\r\n" % (i + 5, i, x) for i, x in enumerate(files)))
    assert np.array_equal(planes(images(path, kind="Base64ImageDeserializer")), PLANES)
    assert (
        numbers_of(images(path, kind="Base64ImageDeserializer"), "y").tolist() == np.eye(3).ravel().tolist()
    )


def test_images_join_a_text_file_by_line_number(listing, corpus):
    text = CNTKLib.CTFDeserializer(corpus("2 |z 2\n0 |z 0"), [StreamConfiguration("z", 1)])
    source = source_of([text, CNTKLib.ImageDeserializer(listing, "y", 3, "x")])
    assert np.array_equal(planes(source), PLANES[[2, 0]])


def test_one_channel_is_grey_and_sixteen_bits_are_scaled(listing, corpus):
    grey = planes(images(listing, CNTKLib.ReaderScale(8, 6, 1)))
    np.testing.assert_allclose(grey[:, 0], PICTURES @ [0.299, 0.587, 0.114], atol=0.51)
    Image.fromarray(np.uint16([[0, 0x8000, 0xFFFF]])).save("deep.png")
    assert planes(images(corpus("deep.png\t0"))).tolist() == [[[[0, 128, 255]]] * 3]


@pytest.mark.parametrize("shape", [(1, 1), (10, 13), (255, 3), (3, 256), (200, 200)], ids=str)
@pytest.mark.parametrize("turned", [False, True])
def test_a_png_of_any_size_and_orientation(listing, corpus, shape, turned):
    pixels, exif = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8), Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.fromarray(pixels[::-1, ::-1] if turned else pixels).save("a.png", exif=exif if turned else None)
    assert np.array_equal(planes(images(corpus("a.png\t0")))[0], pixels.transpose(2, 0, 1)[::-1])


@pytest.mark.parametrize("large", [1, 10**6])
def test_a_damaged_png_is_named_among_others(listing, corpus, monkeypatch, large):
    monkeypatch.setattr(file, "LARGE_PIXELS", large)
    Image.fromarray(PICTURES[0]).save(path := listing.parent / "bad.png")
    path.write_bytes(path.read_bytes()[:41] + b"??" + path.read_bytes()[43:])
    with pytest.raises(ValueError, match=r"line 41: cannot use 'bad\.png'"):
        drain(images(corpus("image 0.bmp\t0\n" * 40 + "bad.png\t0\nimage 1.bmp\t0")), "x", 64)


def test_ten_views(listing):
    views = planes(images(listing, CNTKLib.ReaderCrop("multiview10", (4, 2))))
    corners = [PLANES[1, :, y : y + 2, x : x + 4] for y, x in [(0, 0), (0, 4), (4, 0), (4, 4), (2, 2)]]
    assert len(views) == 30
    assert np.array_equal(views[10:20], [*corners, *np.flip(corners, 3)])


def test_random_crops_cover_every_place_and_mirror_image(listing):
    crops = planes(images(listing, CNTKLib.ReaderCrop("randomside", (7, 5)), sweeps=60))[::3]
    possible = {
        PLANES[0, :, y : y + 5, x : x + 7][..., ::way].tobytes()
        for y in (0, 1)
        for x in (0, 1)
        for way in (1, -1)
    }
    assert {np.uint8(x).tobytes() for x in crops} == possible


def test_random_choices_depend_on_neither_minibatch_size_nor_restarts(listing):
    def opened(seed=0):
        crop = CNTKLib.ReaderCrop("RandomArea", (0, 0), (0, 0), (0.2, 1), (0.5, 1), "uniRatio")
        transforms = crop, CNTKLib.ReaderScale(4, 4, 3), CNTKLib.ReaderColor(0.3, 0.3, 0.3)
        return images(listing, *transforms, randomize=True, sweeps=3, randomizationSeed=seed)

    whole, source, restored = drain(opened(), "x", 9)[0], opened(), opened()
    assert len(set(map(tuple, whole))) == 9 and drain(opened(7), "x", 9) != [whole]
    source.GetNextMinibatch(4)
    restored.RestoreFromCheckpoint(source.GetCheckpointState())
    assert drain(restored, "x", 1) == [[x] for x in whole[4:]]


@pytest.mark.parametrize("interpolation", resampling.INTERPOLATIONS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("channels", [1, 3])
def test_resizing_equals_two_products_however_the_pixels_lie(interpolation, dtype, channels):
    def matrix(old, new):
        places, weights = resampling._weights(old, new, interpolation)
        return (np.eye(old)[places] * weights[..., None]).sum(0)

    whole = np.random.default_rng(0).integers(256, size=(9, 41, channels)).astype(dtype)
    for image in (whole, whole[1:8, 3:][:, ::-1], np.asfortranarray(whole), whole[:1, :1]):
        for width, height in ((1, 1), (7, 20), (50, 4)):
            down, across = matrix(image.shape[0], height), matrix(image.shape[1], width)
            expected = np.einsum("yr,xc,rck->yxk", down, across, image)
            resized = resampling.resize(image, width, height, interpolation)
            assert resized.dtype == dtype
            if dtype == np.uint8:
                np.testing.assert_allclose(resized, expected.clip(0, 255), atol=0.501)
            else:
                np.testing.assert_allclose(resized, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("large", "room", "decodes"), [(49, 3 * 144, 3), (49, 2 * 144, 4), (48, 3 * 144, 7)], ids=str
)
def test_small_images_are_decoded_once_while_there_is_room(listing, monkeypatch, large, room, decodes):
    monkeypatch.setattr(file, "LARGE_PIXELS", large)
    monkeypatch.setattr(file, "KEPT_BYTES", room)
    monkeypatch.setattr(file, "decode", decode := Mock(wraps=file.decode))
    assert np.array_equal(planes(images(listing, sweeps=2)), [*PLANES, *PLANES])
    assert decode.call_count == decodes


def test_colour_changes_stay_within_their_radii(listing, corpus):
    Image.fromarray(np.uint8([[[120, 100, 80]]])).save("dot.png")

    def dots(*radii):
        return planes(images(corpus("dot.png\t0"), CNTKLib.ReaderColor(*radii), sweeps=80))[:, ::-1, 0, 0]

    hue, saturation, value = np.transpose([colorsys.rgb_to_hsv(*x) for x in dots(0, 0, 0.5)])
    np.testing.assert_allclose([hue, value], np.repeat([[1 / 12], [120]], 80, 1), 1e-5)
    for shares in (
        (dots(0.5) - [120, 100, 80]) / 100,
        dots(0, 0.5) / [120, 100, 80] - 1,
        saturation[:, None] * 3 - 1,
    ):
        assert np.ptp(shares, axis=1).max() < 1e-5
        assert -0.5 <= shares.min() < -0.4 and 0.4 < shares.max() <= 0.5


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("image 1.bmp 1", ValueError, "expected an optional id, a path and a label, separated by tabs"),
        ("image 1.bmp\t3", ValueError, "expected a label from 0 to 2, found '3'"),
        ("image 1.bmp\t1.5", ValueError, "expected a label from 0 to 2, found '1.5'"),
        ("image 1.bmp\tNaN", ValueError, "expected a label from 0 to 2, found 'NaN'"),
        ("absent.bmp\t1", FileNotFoundError, "cannot use 'absent.bmp'"),
        ("mean.xml\t1", ValueError, "cannot use 'mean.xml': it is in no image format"),
        ("small.png\t1", ValueError, ".*size, 8 x 6 x 3, found 2 x 2 x 3; add ReaderScale"),
    ],
)
def test_an_error_names_the_line(listing, corpus, line, error, message):
    Image.new("RGBA", (2, 2)).save("small.png")
    with pytest.raises(error, match=r"corpus\.txt, line 2: " + message):
        drain(images(corpus(f"image 0.bmp\t0\n{line}")), "x", 1)


def test_a_mean_image_must_fit(listing):
    with pytest.raises(ValueError, match="mean image's size, 4 x 3 x 3, found 8 x 6 x 3"):
        images(listing, CNTKLib.ReaderMean("mean.xml"))
    with pytest.raises(ValueError, match="not a mean image"):
        images(listing, CNTKLib.ReaderMean(listing))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("ReaderCrop", ["middle"], "cropType must be one of"),
        ("ReaderCrop", ["center", (0, 0), (0.9, 0.5)], "sideRatio must be a range"),
        ("ReaderCrop", ["center", (0, 0), (1, 1), (1, 1)], "not both"),
        ("ReaderScale", [4, 4, 2], "channels must be 1 or 3"),
        ("ReaderColor", [1.5], "brightnessRadius must be from 0 to 1"),
        ("ImageDeserializer", ["map.txt", "y", 3, "x", [{}]], "Expected a transform"),
    ],
)
def test_bad_settings_are_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(CNTKLib, name)(*arguments)
