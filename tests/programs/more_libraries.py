"""A second program that uses other people's libraries as their manuals say, and prints their answers."""

import ddddocr
import numpy as np
from onnxruntime_extensions import OrtPyFunction
from PIL import Image, ImageDraw, ImageFont

word = Image.new("RGB", (160, 60), "white")
ImageDraw.Draw(word).text((10, 5), "k7m2", "black", ImageFont.load_default(44))
print(ddddocr.DdddOcr(show_ad=False).classification(word))

mapping = OrtPyFunction.from_customop("StringMapping", map={"its own": "operator"})
print(mapping(np.array(["its own"])))
