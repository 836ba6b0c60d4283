"""Converts Granite's published weights to an 8-bit GGUF file, with numpy alone."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the weights' bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from mmd.messages import Json

WEIGHTS = "model.safetensors"
SMALL_FILES = ("config.json", "tokenizer.json", "chat_template.jinja")
_Q8_0 = gguf.GGMLQuantizationType.Q8_0

Tensor = NDArray[np.float32]


def convert(source: Path, target: Path, progress: Callable[[int, int], None]) -> None:
    config_text, tokenizer_text, template = ((source / n).read_text("utf-8") for n in SMALL_FILES)
    config = json.loads(config_text)
    # This size of the hybrid family has only attention layers, so llama.cpp's Granite runs it.
    out = gguf.GGUFWriter(target, "granite")
    _describe_network(out, config)
    _describe_tokenizer(out, config, json.loads(tokenizer_text))
    out.add_chat_template(template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE, config["num_hidden_layers"])
    with safe_open(source / WEIGHTS, "numpy") as weights:
        keys = sorted(weights.keys())
        for done, stored in enumerate(keys, 1):
            published = weights.get_tensor(stored).astype(np.float32)
            for key, tensor in _arrange(stored, published, config):
                name = names.get_name(key, try_suffixes=[".weight"])
                assert name, f"unexpected tensor {key}"
                if tensor.ndim == 1:
                    out.add_tensor(name, tensor)
                else:
                    out.add_tensor(name, gguf.quantize(tensor, _Q8_0), raw_dtype=_Q8_0)
            progress(done, len(keys))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def _describe_network(out: gguf.GGUFWriter, config: Json) -> None:
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    out.add_quantization_version(gguf.GGML_QUANT_VERSION)
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["shared_intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_attention_scale(config["attention_multiplier"])
    out.add_embedding_scale(config["embedding_multiplier"])
    out.add_residual_scale(config["residual_multiplier"])
    out.add_logit_scale(config["logits_scaling"])


def _describe_tokenizer(out: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    vocab = {i: (text, gguf.TokenType.NORMAL) for text, i in tokenizer["model"]["vocab"].items()}
    for token in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        vocab[token["id"]] = (token["content"], kind)
    texts, kinds = zip(*(vocab[i] for i in range(config["vocab_size"])), strict=True)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("dbrx")  # llama.cpp's name for this way of splitting words
    out.add_token_list(texts)
    out.add_token_types(kinds)
    out.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_pad_token_id(config["pad_token_id"])
    out.add_add_bos_token(False)


def _arrange(key: str, tensor: Tensor, config: Json) -> Iterator[tuple[str, Tensor]]:
    """Yield the one or two tensors that llama.cpp expects in place of a published one."""
    if "q_proj" in key or "k_proj" in key:
        # In each head, the rotated pairs of rows (i, i + half) become (2i, 2i + 1).
        heads = config["num_attention_heads" if "q_proj" in key else "num_key_value_heads"]
        halves = tensor.reshape(heads, 2, -1, tensor.shape[1])
        yield key, halves.swapaxes(1, 2).reshape(tensor.shape)
    elif "input_linear" in key:
        for part, half in zip(("gate", "up"), np.split(tensor, 2), strict=True):
            yield key.replace("shared_mlp.input_linear", f"mlp.{part}_proj"), half
    else:
        yield key.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor
