"""Runs `cntk-bridge glove`, by default on the speeches beside this file.

The program is bridge/cntk_bridge/cli/glove.py, and Program.cs is the same program in C#.
"""

import argparse
import sys
from pathlib import Path

from cntk_bridge.cli import glove, main

if __name__ == "__main__":
    parser = argparse.ArgumentParser("glove", description="Train GloVe word vectors on a text file.")
    glove.add_arguments(parser, default_corpus=str(Path(__file__).with_name("state-of-the-union.txt.gz")))
    sys.exit(main.run(glove.train, parser.parse_args()))
