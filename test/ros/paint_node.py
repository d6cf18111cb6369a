"""The real node, with the segmenter for painted rooms. The first argument is its delay in seconds."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from paint import PaintSegmenter

from group3d.models.stack import Models
from group3d_ros.node import main

main(Models(PaintSegmenter(float(sys.argv[1]))))
