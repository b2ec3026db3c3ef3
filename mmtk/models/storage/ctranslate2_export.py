"""Exports a translator to CTranslate2's format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mmtk.errors import MmtkError
from mmtk.files import atomic_directory
from mmtk.models.seq2seq.layers import AddLayerNorm
from mmtk.models.seq2seq.transformer import Transformer, TransformerLayer
from mmtk.models.storage.model_directory import SUBWORDS
from mmtk.models.translation_model import GenerationConfig, TranslationModel

_EXPORTED_FILES = {"model.bin", "config.json", "shared_vocabulary.json", SUBWORDS}


def export_to_ctranslate2(directory: Path, output_directory: Path) -> GenerationConfig:
    """Writes float32, which CTranslate2 converts on load. Returns the model's default search settings."""
    try:
        from ctranslate2 import specs
    except ImportError:
        raise MmtkError("this export needs the ctranslate2 package; run `pip install ctranslate2`") from None
    model = TranslationModel.load(directory)
    if model.image_encoder:
        raise MmtkError(f"{directory}: CTranslate2 does not support image features; export a text-only model")
    if model.bert or not isinstance(model.network, Transformer):
        raise MmtkError(f"{directory}: CTranslate2 supports neither LSTMs nor BERT fusion; export a plain Transformer")
    if model.transliteration and model.transliteration.romaji:
        raise MmtkError(f"{directory}: CTranslate2 cannot convert romaji; export a model trained without --romaji")
    if model.writes_backwards:
        raise MmtkError(f"{directory}: CTranslate2 cannot reverse the output; export one trained without --backwards")
    file_names = {path.name for path in output_directory.iterdir()} if output_directory.is_dir() else set()
    if file_names and file_names != _EXPORTED_FILES:
        raise MmtkError(f"--out {output_directory}: it contains other files, which would be lost; use a new directory")

    network, config = model.network, model.network.config
    spec = specs.TransformerSpec.from_config(
        config.layers, config.heads, pre_norm=not config.post_norm, layernorm_embedding=config.post_norm
    )
    _fill_stack(spec.encoder, network, network.encoder, network.encoder_norm)
    _fill_stack(spec.decoder, network, network.decoder, network.decoder_norm)
    for tied in (spec.encoder.embeddings[0], spec.decoder.embeddings, spec.decoder.projection):
        tied.weight = _to_numpy(network.lm_head.weight)
    spec.config.add_source_eos = True
    spec.register_source_vocabulary(model.subwords.get_vocabulary())
    spec.register_target_vocabulary(model.subwords.get_vocabulary())
    spec.validate()
    spec.optimize()
    with atomic_directory(output_directory) as temporary:
        spec.save(str(temporary))
        model.subwords.save(temporary / SUBWORDS)
    return model.generation_config


def get_search_options(generation_config: GenerationConfig) -> dict[str, float]:
    """The keywords for CTranslate2's `translate_batch`.

    It stops once beam_size * patience hypotheses have ended, even if the best beam has not. With its default patience
    of 1, a few improbable early endings can therefore replace the best translation.
    """
    return {"beam_size": generation_config.beam, "length_penalty": generation_config.length_penalty, "patience": 2}


def _fill_stack(spec: Any, network: Transformer, layers: Any, last_norm: AddLayerNorm) -> None:
    spec.position_encodings.encodings = _to_numpy(network.positions)
    pairs = [pair for layer_pair in zip(layers, spec.layer, strict=True) for pair in _fill_sublayers(*layer_pair)]
    norms, sublayer_specs = zip(*pairs, strict=True)
    # mmtk's norms precede their sublayers. CTranslate2's post-norm ones follow them, so they shift by one.
    targets = [sublayer.layer_norm for sublayer in sublayer_specs]
    targets = [spec.layernorm_embedding, *targets] if network.config.post_norm else [*targets, spec.layer_norm]
    for target, norm in zip(targets, [*norms, last_norm], strict=True):
        target.gamma, target.beta = _to_numpy(norm.weight), _to_numpy(norm.bias)


def _fill_sublayers(layer: TransformerLayer, spec: Any) -> Iterator[tuple[AddLayerNorm, Any]]:
    """Copies each sublayer's projections into `spec`, and yields its norm with its CTranslate2 spec."""
    attention, cross, ffn = layer.self_attention, layer.cross_attention, layer.feed_forward
    sublayers = [
        (attention.norm, spec.self_attention, spec.self_attention.linear, [attention.in_proj, attention.out_proj]),
        (ffn.norm, spec.ffn, [spec.ffn.linear_0, spec.ffn.linear_1], [ffn.up_proj, ffn.down_proj]),
    ]
    if cross:
        projections = [cross.in_proj, cross.kv_proj, cross.out_proj]
        sublayers.insert(1, (cross.norm, spec.attention, spec.attention.linear, projections))
    for norm, sublayer, targets, projections in sublayers:
        for target, projection in zip(targets, projections, strict=True):
            target.weight = _to_numpy(projection.weight)
        yield norm, sublayer


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()
