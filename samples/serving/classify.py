"""Send image files to the server, and print its answers."""

import argparse
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from PIL import Image


def classify(path: str, url: str) -> str:
    with Image.open(path) as image:
        address = f"{url}/classify?width={image.width}&height={image.height}"
        pixels = image.convert("RGB").tobytes()
    with urlopen(Request(address, pixels, {"Content-Type": "application/octet-stream"})) as response:
        return str(response.read(), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", help="files in any format that Pillow reads")
    parser.add_argument("--url", default="http://localhost:5000", help="the server (%(default)s)")
    options = parser.parse_args()
    for path in options.images:
        try:
            print(path, classify(path, options.url))
        except HTTPError as error:
            sys.exit(f"{path}: {error.read().decode()}")
        except OSError as error:
            sys.exit(f"{path}: {error}")
