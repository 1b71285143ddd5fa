"""chromadb's own embedder, laid out from the model hub, so that it downloads nothing itself."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

_FILES = (
    "onnx/model.onnx",
    "config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
)


def embedder_folder(home):
    return Path(home, ".cache/chroma/onnx_models/all-MiniLM-L6-v2/onnx").absolute()


def chroma_home(home, *, int8=False):
    """Fill a home folder, and return the variables under which chromadb uses it and sends no telemetry.

    With `int8`, MiniLM's published `model_quantized.onnx` lies beside `model.onnx`.
    """
    folder = embedder_folder(home)
    folder.mkdir(parents=True, exist_ok=True)
    for name in (*_FILES, "onnx/model_quantized.onnx") if int8 else _FILES:
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder / Path(name).name)
    home = str(Path(home).absolute())
    return {"HOME": home, "USERPROFILE": home, "ANONYMIZED_TELEMETRY": "False"}
