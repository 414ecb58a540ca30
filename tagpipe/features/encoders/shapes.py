"""The shapes of the IFL paper's four models, from which a dry run plans when their files are gated or out of reach."""

from typing import Any

_SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
_FAMILIES = {
    "llama": {"vocab_size": 128_256, "max_position_embeddings": 131_072},
    "qwen2": {"vocab_size": 151_936, "max_position_embeddings": 32_768},
}
SHAPES = {
    "meta-llama/Llama-3.2-1B": ("llama", (16, 2048, 8192, 32, 8)),
    "meta-llama/Llama-3.2-3B": ("llama", (28, 3072, 8192, 24, 8)),
    "Qwen/Qwen2.5-0.5B": ("qwen2", (24, 896, 4864, 14, 2)),
    "Qwen/Qwen2.5-1.5B": ("qwen2", (28, 1536, 8960, 12, 2)),
}


def known_config(name: str) -> Any:
    """Return a configuration that has the model's sizes. Its other settings are transformers' defaults."""
    from transformers import AutoConfig

    family, sizes = SHAPES[name]
    settings = _FAMILIES[family] | dict(zip(_SIZES, sizes, strict=True))
    return AutoConfig.for_model(family, dtype="bfloat16", tie_word_embeddings=True, **settings)
