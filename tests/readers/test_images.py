"""To record these, CNTK's image reader must find libjpeg 8, libpng 1.2, libtiff 5 and libjasper 1."""

import base64
import colorsys
import io
import struct
import zipfile
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import ExifTags, Image

import cntk_bridge
from cntk_bridge import CNTKLib, StreamConfiguration
from cntk_bridge.readers.images import file, resampling
from tests.support.reading import drain, numbers_of, source_of, with_keys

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


def images(path, *transforms, api=cntk_bridge, kind="ImageDeserializer", keys=(), **settings):
    deserializer = getattr(api.CNTKLib, kind)(path, "y", 3, "x", list(transforms))
    return source_of([with_keys(api, deserializer, dict(keys))], api=api, **settings)


def minibatches(source, device, size, count=1, name="x"):
    found = []
    for _ in range(count):
        minibatch = source.GetNextMinibatch(size, device)
        found.append(np.array(minibatch[source.StreamInfo(name)].data))
    return found


def in_base64(data):
    return base64.b64encode(data).decode()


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

    # These two filters round a few pixels to the neighbouring grey level.
    rounded_otherwise = any(x[-1] in ("cubic", "lanczos") for x in steps)
    same_as_cntk(scenario, tolerance=0, absolute=1 if rounded_otherwise else 0)


MAPS = {
    "crlf": ("", "image {i}.bmp\t{i}\r\n"),
    "ids": ("", "\n{i}\t.../image {i}.bmp\t{i} \t\n"),
    "quotes": ("", '"image {i}.bmp"\t"{i}.0"\r'),
    "archive": ("", "all.zip@/inner/{i}.bmp\t{i}\n"),
    "backslashes": ("", "...\\deep\\..\\image {i}.bmp\t{i}\n"),
    "backslashes in an archive": ("", ".\\all.zip@\\inner\\{i}.bmp\t{i}\n"),
    "at sign": ("", "deep/{i}@2x, copy.bmp\t{i}\n"),
    "more columns": ("", "7\timage {i}.bmp\t{i}\t1\tcat\n"),
    "more columns, no id": ("", "image {i}.bmp\t{i}\tcat\n"),
    "text after the label": ("", "image {i}.bmp\t+{i} cat\n"),
    "savetxt": ("", "image {i}.bmp\t{i}0.000e-01\n"),
    "empty columns": ("\t\t\t\n", "\timage {i}.bmp\t\t{i}\t\n"),
    "commas": ("", '"deep/{i}@2x, copy.bmp",{i}\n'),
    "declared": ("sep=|\n", "image {i}.bmp|{i}\n"),
    "title and heading": ("Training set, 2024;;\n;;\npath;label\n", "image {i}.bmp;{i},0\n"),
    "another heading": ("Bild\tKlasse\n", "image {i}.bmp\t{i}\n"),
    "data frame": (",label,note,filename\n", "9,{i},7,image {i}.bmp\n"),
}


@pytest.mark.parametrize(("top", "form"), MAPS.values(), ids=MAPS)
def test_map_files_as_people_save_them(listing, corpus, top, form):
    (listing.parent / "deep").mkdir()
    with zipfile.ZipFile("all.zip", "w") as archive:
        for i in range(3):
            archive.write(f"image {i}.bmp", f"inner/{i}.bmp")
            Image.fromarray(PICTURES[i]).save(f"deep/{i}@2x, copy.bmp")
    path = corpus("\ufeff" + top + "".join(form.format(i=i) for i in range(3)))
    assert np.array_equal(planes(images(path)), PLANES)
    assert np.array_equal(numbers_of(images(path), "y"), np.eye(3).ravel())


@pytest.mark.parametrize("line", ["image 0.bmp 1", "image 0.bmp\tcat", "image 0.bmp,7", "no suffix\t7"])
def test_a_bad_first_line_is_not_taken_for_a_title(listing, corpus, line):
    with pytest.raises(ValueError, match="line 1: expected"):
        images(corpus(line + "\nimage 1.bmp\t1"))


def test_a_label_loses_its_fraction_with_a_warning(listing, corpus):
    with pytest.warns(UserWarning, match=r"fractions are dropped, as in '1\.5'"):
        assert numbers_of(images(corpus("image 0.bmp\t1.5")), "y").tolist() == [0, 1, 0]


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
    np.testing.assert_allclose(grey[:, 0], PICTURES @ [0.299, 0.587, 0.114], atol=0.52)
    Image.fromarray(np.uint16([[0, 0x8000, 0xFFFF]])).save("deep.png")
    assert planes(images(corpus("deep.png\t0"))).tolist() == [[[[0, 128, 255]]] * 3]


def saved(image, form, **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def turned(form):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(COLOURS, form, exif=exif)


def pnm(kind, most):
    values = DEEP[..., : 3 if kind in (3, 6) else 1].ravel() % np.int32(most + 1)
    raster = values.astype(">u2" if most > 255 else "u1").tobytes()
    text = " ".join(map(str, values)).encode() + b"\n"
    return b"P%d\n# a note\n8 6\n%d\n" % (kind, most) + (raster if kind > 4 else text)


def with_tiff_tag(data, tag, old, new):
    return data.replace(struct.pack("<HHIH", tag, 3, 1, old), struct.pack("<HHIH", tag, 3, 1, new))


DEEP = np.random.default_rng(1).integers(2**16, size=(6, 8, 4), dtype=np.uint16)
COLOURS, GREY16 = Image.fromarray(PICTURES[0]), Image.fromarray(DEEP[..., 0])
CLEAR = Image.fromarray(np.uint8(DEEP >> 8))
INKS = Image.frombytes("CMYK", CLEAR.size, CLEAR.tobytes())
FILES = {
    **{f"P{kind} to {most}": pnm(kind, most) for kind in (2, 3, 5, 6) for most in (100, 4095, 65535)},
    **{f"16-bit {form}": saved(GREY16, form) for form in ("PNG", "TIFF")},
    "16-bit TIFF, 0 is white": with_tiff_tag(saved(GREY16, "TIFF"), 262, 1, 0),
    **{f"alpha in {form}": saved(CLEAR, form) for form in ("PNG", "TIFF", "BMP")},
    **{f"CMYK {form}": saved(INKS, form) for form in ("JPEG", "TIFF")},
    **{f"turned {form}": turned(form) for form in ("JPEG", "PNG")},
    **{f"mode {mode}": saved(CLEAR.convert(mode), "PNG") for mode in ("1", "LA", "P")},
}


@pytest.mark.parametrize("data", FILES.values(), ids=FILES)
def test_every_depth_and_mode(same_as_cntk, corpus, data):
    def scenario(api, device):
        return minibatches(images(corpus(f"{corpus(data, 'image')}\t0"), api=api), device, 1)

    same_as_cntk(scenario, tolerance=0)


@pytest.mark.parametrize("form", ["BMP", "JPEG", "PPM", "TIFF"])
def test_the_grayscale_key(same_as_cntk, corpus, form):
    def scenario(api, device):
        path = corpus(f"{corpus(saved(COLOURS, form), 'image')}\t0")
        return minibatches(images(path, api=api, keys={"grayscale": True}), device, 1)

    same_as_cntk(scenario, tolerance=0)


def test_a_jpeg_in_base64_is_not_turned(same_as_cntk, corpus):
    def scenario(api, device):
        path = corpus(f"0\t{in_base64(turned('JPEG'))}\n")
        return minibatches(images(path, api=api, kind="Base64ImageDeserializer"), device, 1)

    same_as_cntk(scenario, tolerance=0)


def test_32_bits_are_taken_only_if_nothing_is_lost(listing, corpus):
    for dtype in np.int32, np.float32:
        corpus(saved(Image.fromarray(dtype([[0, 7, 255]])), "TIFF"), "a.tif")
        assert planes(images(corpus("a.tif\t0"))).tolist() == [[[[0, 7, 255]]] * 3]
    for values in np.int32([[0, 256]]), np.float32([[0, 0.5]]):
        corpus(saved(Image.fromarray(values), "TIFF"), "a.tif")
        with pytest.raises(ValueError, match=r"'a\.tif': it has 32 bits a pixel"):
            images(corpus("a.tif\t0"))


@pytest.mark.parametrize("lost", [2, 150])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_that_ends_early(same_as_cntk, corpus, lost, progressive):
    data = saved(COLOURS.resize((24, 32)), "JPEG", progressive=progressive)[:-lost]

    def scenario(api, device):
        return minibatches(images(corpus(f"{corpus(data, 'cut.jpg')}\t0"), api=api), device, 1)

    with pytest.warns(UserWarning, match=r"line 1: .*cut\.jpg.*ends early"):
        same_as_cntk(scenario, tolerance=0)


def test_max_errors_skips_images_that_cannot_be_decoded(same_as_cntk, corpus):
    good = [in_base64(saved(Image.fromarray(x), "BMP")) for x in PICTURES]
    path = corpus("".join(f"{i % 3}\t{x}\n" for i, x in enumerate(["QUJD", good[0], good[1], "A", good[2]])))

    def scenario(api, device):
        crop = api.CNTKLib.ReaderCrop("randomside", (3, 3))
        source = images(path, crop, api=api, kind="Base64ImageDeserializer", maxErrors=2)
        return minibatches(source, device, 4)

    with pytest.warns(UserWarning, match="Skipping 1 malformed"):
        same_as_cntk(scenario)
        source = images(path, kind="Base64ImageDeserializer", maxErrors=2)
        assert [np.argmax(x) for x in drain(source, "y", 1)] == [1, 2, 1]
        with pytest.raises(ValueError, match=r"line 4.*more errors than maxErrors"):
            drain(images(path, kind="Base64ImageDeserializer", maxErrors=1), "y", 1)


RANDOM = {
    "side": [("Crop", "RandomSide", (0, 0), (0.5, 1), (0, 0), (1, 1), "uniRatio")],
    "size": [("Crop", "randomside", (7, 6))],
    "area": [("Crop", "randomarea", (0, 0), (0, 0), (0.3, 1), (0.5, 1), "uniratio")],
    "aspect": [("Crop", "center", (0, 0), (0, 0), (0, 0), (0.9, 1), "uniratio")],
    "colour": [("Color", 0.3, 0.2, 0.4)],
    "both": [("Crop", "randomside", (0, 0), (0.7, 0.7)), ("Color", 0, 0.2)],
}


@pytest.mark.parametrize("steps", RANDOM.values(), ids=RANDOM)
def test_random_transforms_draw_as_cntk_does(same_as_cntk, listing, steps):
    def scenario(api, device):
        transforms = [getattr(api.CNTKLib, f"Reader{x[0]}")(*x[1:]) for x in steps]
        scale = api.CNTKLib.ReaderScale(3, 2, 3)
        source = images(listing, *transforms, scale, api=api, randomize=True, sweeps=9, randomizationSeed=4)
        return minibatches(source, device, 4, 5)

    same_as_cntk(scenario)


@pytest.mark.parametrize(
    ("kind", "crop_keys", "keys"),
    [
        ("randomside", {"seed": 5, "hflip": False}, {}),
        ("center", {"hflip": True}, {}),
        ("multiview10", {}, {"multiViewCrop": True}),
        ("multiview10", {}, {"multiViewCrop": False}),
        ("randomside", {}, {"multiViewCrop": True}),
    ],
    ids=str,
)
def test_keys_of_a_crop(same_as_cntk, listing, kind, crop_keys, keys):
    def scenario(api, device):
        crop = with_keys(api, api.CNTKLib.ReaderCrop(kind, (2, 1)), crop_keys)
        return minibatches(images(listing, crop, api=api, keys=keys, randomize=True, sweeps=4), device, 6, 2)

    same_as_cntk(scenario)


@pytest.mark.parametrize("grey", [False, True])
def test_an_intensity_transform_from_yaml(same_as_cntk, listing, corpus, grey):
    matrix = "{}: !!opencv-matrix\n   rows: {}\n   cols: 3\n   dt: f\n   data: {}\n"
    vectors = [-0.57, 0.72, 0.4, -0.58, 0.0, -0.81, -0.58, -0.69, 0.42]
    text = "%YAML:1.0\n" + matrix.format("EigVal", 1, [55.0, 5.0, 1.0]) + matrix.format("EigVec", 3, vectors)
    keys = {"type": "Intensity", "intensityFile": str(corpus(text, "pca.yml")), "intensityStdDev": 0.5}

    def scenario(api, device):
        transforms = api.CNTKLib.ReaderCrop("center", (1, 1)), with_keys(api, api.CNTKDictionary(), keys)
        source = images(listing, *transforms, api=api, keys={"grayscale": grey}, sweeps=100)
        return minibatches(source, device, 50, 4)

    same_as_cntk(scenario)


def test_a_dictionary_made_by_hand_without_a_transpose_keeps_the_channels_first(listing):
    streams = {"x": {"transforms": [{"type": "Crop", "cropSize": 6}]}, "y": {"labelDim": "3"}}
    source = source_of([{"type": "ImageDeserializer", "file": str(listing), "input": streams}])
    assert np.array_equal(planes(source), PICTURES[:, :, 1:7, ::-1])


def test_keys_without_effect_are_named(listing):
    scale = with_keys(cntk_bridge, CNTKLib.ReaderScale(2, 2, 3), {"hflip": True})
    with pytest.warns(UserWarning) as caught:
        images(listing, scale, keys={"greyscale": True, "verbosity": 1})
    assert [str(x.message) for x in caught] == [
        "The key 'greyscale' has no effect in the dictionary of the ImageDeserializer.",
        "The key 'hflip' has no effect in the dictionary of transform 1 of stream 'x' of the "
        "ImageDeserializer.",
    ]


@pytest.mark.parametrize(
    "window",
    [
        {},
        {"randomizationWindowInChunks": 5},
        {"randomizationWindowInChunks": 0, "randomizationWindowInSamples": 9},
    ],
    ids=str,
)
def test_images_are_shuffled_as_cntk_shuffles_them(same_as_cntk, listing, corpus, window):
    names = [corpus(b"P5 1 1 255\n%c" % i, f"{i}.pgm") for i in range(150)]
    path = corpus("".join(f"{name}\t0\n" for name in names))

    def scenario(api, device):
        source = images(path, api=api, randomize=True, sweeps=2, keys={"grayscale": True}, **window)
        return minibatches(source, device, 100, 3)

    same_as_cntk(scenario, tolerance=0)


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


def test_random_choices_survive_a_restart_and_a_discarded_minibatch(listing):
    def opened():
        crop = CNTKLib.ReaderCrop("RandomArea", (0, 0), (0, 0), (0.2, 1), (0.5, 1), "uniRatio")
        transforms = crop, CNTKLib.ReaderScale(4, 4, 3), CNTKLib.ReaderColor(0.3, 0.3, 0.3)
        return images(listing, *transforms, randomize=True, sweeps=50)

    source, restored = opened(), opened()
    for _ in range(70):  # past the first block of draws
        source.GetNextMinibatch(2)
    state = source.GetCheckpointState()
    rest = drain(source, "x", 3)
    assert len({tuple(x) for batch in rest for x in batch}) == 10
    for again in restored, source:
        again.RestoreFromCheckpoint(state)
        assert drain(again, "x", 3) == rest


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
                np.testing.assert_allclose(
                    resized, expected.clip(0, 255), atol=1 if interpolation == "linear" else 0.501
                )
            else:
                np.testing.assert_allclose(resized, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("large", "room", "decodes"), [(49, 3 * 144, 3), (49, 2 * 144, 4), (48, 3 * 144, 7)], ids=str
)
def test_small_images_are_decoded_once_while_there_is_room(listing, monkeypatch, large, room, decodes):
    monkeypatch.setattr(file, "LARGE_PIXELS", large)
    monkeypatch.setattr(file, "KEPT_BYTES", room)
    monkeypatch.setattr(file, "decode", decode := Mock(wraps=file.decode))
    assert drain(images(listing, sweeps=2), "x", 3) == [PLANES.reshape(3, -1).tolist()] * 2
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
        ("image 1.bmp\t-1", ValueError, "expected a label from 0 to 2, found '-1'"),
        ("1,200\timage 1.bmp\t1", ValueError, "expected an id without a separator of thousands"),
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
    with pytest.warns(UserWarning, match="not subtracted.*size, 4 x 3 x 3, found 8 x 6 x 3"):
        assert np.array_equal(planes(images(listing, CNTKLib.ReaderMean("mean.xml"))), PLANES)
    with pytest.raises(ValueError, match="mean image's size, 4 x 3 x 3, found 4 x 3 x 1"):
        images(listing, CNTKLib.ReaderScale(4, 3, 1), CNTKLib.ReaderMean("mean.xml"))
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
        (
            "ImageDeserializer",
            ["map.txt", "y", 3, "x", [{}]],
            "Expected a transform",
        ),
    ],
)
def test_bad_settings_are_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(CNTKLib, name)(*arguments)
