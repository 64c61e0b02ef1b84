"""Converting a small model's checkpoint to GGUF, without torch. Needs the `local` extra."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

_STORED_AS = {"F32": np.float32, "F16": np.float16, "BF16": np.uint16}
_TRAINING_TAG = re.compile(r"\s*{% (?:end)?generation %}")
_TODAY = re.compile(r'{{- "Today Date: ".*}}')
"""At the top of every prompt, it would have the worked examples read again each day."""


@dataclass(frozen=True)
class Family:
    """Networks of one kind, in llama.cpp's terms."""

    architecture: str
    splitters: tuple[str, ...]
    """The steps by which its `tokenizer.json` splits text."""
    pre_tokenizer: str
    quantization: str


_FAMILIES = (
    Family("llama", ("Digits", "ByteLevel"), "smollm", "Q8_0"),
    Family("smollm3", ("Split", "ByteLevel"), "smaug-bpe", "Q4_0"),
    Family("granite", ("ByteLevel",), "refact", "Q4_0"),
)


def family_of(config: Mapping[str, Any], tokenizer: Mapping[str, Any]) -> Family | None:
    """`None` for a checkpoint that cannot be converted."""
    splitter = tokenizer.get("pre_tokenizer") or {}
    splitters = tuple(each.get("type") for each in splitter.get("pretokenizers", [splitter]))
    kind = None if config.get("rope_scaling") else (config.get("model_type"), splitters)
    return next((each for each in _FAMILIES if (each.architecture, each.splitters) == kind), None)


def convert(folder: Path, target: Path, family: Family) -> None:
    """Write the checkpoint in `folder` to `target`."""
    config = read_json(folder / "config.json")
    writer = gguf.GGUFWriter(target, family.architecture)
    try:
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{family.quantization}"])
        _add_shape(writer, config)
        _add_tokenizer(writer, folder, config, family)
        _add_chat_template(writer, folder)
        for shard in sorted(folder.glob("model*.safetensors")):
            _add_weights(writer, shard, config, family)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _add_shape(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    if config["model_type"] == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(
    writer: gguf.GGUFWriter, folder: Path, config: Mapping[str, Any], family: Family
) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    added = tokenizer["added_tokens"]
    kinds = {
        each["content"]: gguf.TokenType.CONTROL if each["special"] else gguf.TokenType.USER_DEFINED
        for each in added
    }
    ids = tokenizer["model"]["vocab"] | {each["content"]: each["id"] for each in added}
    tokens = sorted(ids, key=ids.get)
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(family.pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_chat_template(writer: gguf.GGUFWriter, folder: Path) -> None:
    template = read_json(folder / "tokenizer_config.json").get("chat_template") or ""
    if (file := folder / "chat_template.jinja").is_file():
        template = file.read_text(encoding="utf-8")
    if "enable_thinking" in template:  # on a CPU, that would take minutes for each reply
        template = "{%- set enable_thinking = false -%}" + template
    if template:
        writer.add_chat_template(_TODAY.sub("", _TRAINING_TAG.sub("", template)))


def _add_weights(
    writer: gguf.GGUFWriter, path: Path, config: Mapping[str, Any], family: Family
) -> None:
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
                size = family.quantization if ".layers." in name else "Q8_0"
                kind = gguf.GGMLQuantizationType[size]
                writer.add_tensor(new_name, gguf.quantize(weights, kind), raw_dtype=kind)


def _as_floats(tensor: LocalTensor) -> NDArray[np.float32]:
    stored = np.asarray(tensor.mmap_bytes()).view(_STORED_AS[tensor.dtype]).reshape(tensor.shape)
    if tensor.dtype == "BF16":  # The upper half of a float32.
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def _interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Each head's two halves, row by row: llama.cpp rotates neighbouring rows."""
    halves = weights.reshape(heads, 2, -1, *weights.shape[1:])
    return halves.swapaxes(1, 2).reshape(weights.shape)
