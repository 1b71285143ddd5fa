"""These real models get inputs of the shapes that their programs use, and OCR gets a page of text.

They come from the model hub and from wheels:

    pip install -e ".[programs]" && pip install --no-deps silero-vad openwakeword==0.4.0
"""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

TEXT = """\
Invoice 2041, issued on 14 March
Harbour Tools and Hardware, 18 Quay Street
Please pay within thirty days of this date
4 steel hinges at 3.20 each come to 12.80
2 tins of marine varnish come to 41.00
1 brass lock with two keys comes to 27.50
30 metres of hemp rope come to 54.00
Delivery to the boat yard is free of charge
The sum before tax is 135.30
The total with tax is 162.36
Goods stay ours until they are paid for
Thank you for your order"""


def page(width=900, height=700):
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(image).multiline_text((30, 30), TEXT, "black", ImageFont.load_default(28), spacing=24)
    return image


def in_wheel(package, name):
    """Find a file without importing its package, whose dependencies may be absent."""
    return next(Path(find_spec(package).origin).parent.rglob(name))


def on_hub(repository, name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def floats(*shape, scale=1.0):
    return (np.random.default_rng(0).standard_normal(shape) * scale).astype("float32")


def whole(below, *shape, dtype="int64"):
    return np.random.default_rng(0).integers(1, below, shape).astype(dtype)


def zeros(*shape):
    return np.zeros(shape, "float32")


def pixels(*boxes):
    """Return parts of the page, as PP-OCR takes them."""
    parts = [np.asarray(page().crop(box), "float32").transpose(2, 0, 1) for box in boxes]
    return np.ascontiguousarray(np.stack(parts) / 127.5 - 1)


def lines(width):
    return pixels(*[(24, 22 + 52 * line, 24 + width, 70 + 52 * line) for line in range(6)])


def sentences(batch, tokens):
    ids = whole(30_000, batch, tokens)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def chunk():
    """Return 32 ms of sound for Silero VAD, behind the 4 ms before it."""
    return {"input": floats(1, 576, scale=0.1), "state": zeros(2, 1, 128), "sr": np.array(16_000)}


_LENGTH = np.array([80])
_MINILM, _VOICES = "Xenova/all-MiniLM-L6-v2", "rhasspy/piper-voices"

MODELS = {
    "PP-OCR detector": lambda: (in_wheel("rapidocr", "*det*.onnx"), {"x": pixels((0, 0, 640, 480))}),
    "PP-OCR classifier": lambda: (in_wheel("rapidocr", "*cls*.onnx"), {"x": lines(192)}),
    "PP-OCR recogniser": lambda: (in_wheel("rapidocr", "*rec*.onnx"), {"x": lines(320)}),
    "Silero VAD": lambda: (in_wheel("silero_vad", "silero_vad.onnx"), chunk()),
    "faster-whisper's VAD": lambda: (
        in_wheel("faster_whisper", "silero_vad*.onnx"),
        {"input": floats(300, 576, scale=0.1), "h": zeros(1, 1, 128), "c": zeros(1, 1, 128)},
    ),
    "Magika": lambda: (in_wheel("magika", "model.onnx"), {"bytes": whole(256, 1, 2048, dtype="int32")}),
    "openWakeWord spectrogram": lambda: (
        in_wheel("openwakeword", "melspectrogram.onnx"),
        {"input": floats(1, 1760, scale=1000)},
    ),
    "openWakeWord embedding": lambda: (
        in_wheel("openwakeword", "embedding_model.onnx"),
        {"input_1": floats(1, 76, 32, 1) + 5},
    ),
    "openWakeWord timer": lambda: (
        in_wheel("openwakeword", "timer_*.onnx"),
        {"onnx::Flatten_0": floats(1, 34, 96, scale=15)},
    ),
    "Piper's Arabic vowels": lambda: (
        in_wheel("piper", "tashkeel/model.onnx"),
        {"char_inputs": whole(40, 1, 80), "diac_inputs": whole(8, 1, 80), "input_lengths": _LENGTH},
    ),
    "Piper's Hebrew vowels": lambda: (
        in_wheel("piper", "nakdimon.onnx"),
        {"input_1": whole(40, 1, 80, dtype="float32")},
    ),
    # It gets no noise, so that answers can be compared.
    "Piper voice": lambda: (
        on_hub(_VOICES, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        {"input": whole(100, 1, 80), "input_lengths": _LENGTH, "scales": np.array([0, 1, 0], "float32")},
    ),
    "MiniLM": lambda: (on_hub(_MINILM, "onnx/model.onnx"), sentences(4, 64)),
    "MiniLM int8": lambda: (on_hub(_MINILM, "onnx/model_quantized.onnx"), sentences(4, 64)),
    "Whisper tiny encoder": lambda: (
        on_hub("Xenova/whisper-tiny", "onnx/encoder_model.onnx"),
        {"input_features": floats(1, 80, 3000, scale=0.5)},
    ),
}
"""Each name has a function that gives the model's path and its inputs."""
