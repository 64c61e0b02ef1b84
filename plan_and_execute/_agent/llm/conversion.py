"""Converting a SmolLM2 checkpoint to GGUF, without torch. Needs the `local` extra."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

_STORED_AS = {"F32": np.float32, "F16": np.float16, "BF16": np.uint16}
_QUANTIZED = gguf.GGMLQuantizationType.Q8_0


def can_convert(config: Mapping[str, Any], tokenizer: Mapping[str, Any]) -> bool:
    """Whether this is a plain Llama network with SmolLM's way of splitting text."""
    splitters = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())
    return (
        config.get("model_type") == "llama"
        and not config.get("rope_scaling")
        and [splitter["type"] for splitter in splitters] == ["Digits", "ByteLevel"]
    )


def convert(folder: Path, target: Path) -> None:
    """Write the checkpoint in `folder` to `target`, with 8-bit weights."""
    config = read_json(folder / "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    try:
        _add_shape(writer, config)
        _add_tokenizer(writer, folder, config)
        _add_weights(writer, folder / "model.safetensors", config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _add_shape(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Mapping[str, Any]) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special
    tokens = sorted(ids, key=ids.get)
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if template := read_json(folder / "tokenizer_config.json").get("chat_template"):
        writer.add_chat_template(template)


def _add_weights(writer: gguf.GGUFWriter, path: Path, config: Mapping[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with SafetensorsLocal(path) as tensors:
        for name, tensor in tensors.items():
            weights = _as_floats(tensor)
            if count := heads.get(name.split(".")[-2]):
                weights = _interleave(weights, count)
            new_name = names.get_name(name, try_suffixes=(".weight", ".bias")) or name
            if weights.ndim == 1:
                writer.add_tensor(new_name, weights)
            else:
                quantized = gguf.quantize(weights, _QUANTIZED)
                writer.add_tensor(new_name, quantized, raw_dtype=_QUANTIZED)


def _as_floats(tensor: LocalTensor) -> NDArray[np.float32]:
    stored = np.asarray(tensor.mmap_bytes()).view(_STORED_AS[tensor.dtype]).reshape(tensor.shape)
    if tensor.dtype == "BF16":  # The upper half of a float32.
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def _interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Each head's two halves, row by row: llama.cpp rotates neighbouring rows."""
    halves = weights.reshape(heads, 2, -1, *weights.shape[1:])
    return halves.swapaxes(1, 2).reshape(weights.shape)
