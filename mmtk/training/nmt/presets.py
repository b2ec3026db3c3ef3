"""The presets of train-nmt. `choose_hyperparameters` fills in the fields that they leave unset."""

from mmtk.training.nmt.config import NmtConfig

TINY = NmtConfig(layers=4, hidden_size=128, feed_forward_size=256, heads=4, post_norm=False)
SMALL = NmtConfig(layers=4, hidden_size=256, feed_forward_size=1024, heads=4, post_norm=False)
BASE = NmtConfig(layers=6, hidden_size=512, feed_forward_size=2048, heads=8, post_norm=False)
# With any other preset, the model size of --init takes precedence.
SIZE_PRESETS = ("tiny", "small", "base", "thesis")

DEFAULT_BERT = "google-bert/bert-base-uncased"
_PLAIN = NmtConfig(rdrop=0.0, weight_decay=0.0, average=False, tune_lengths=False, patience=None)
_CHARACTER_LEVEL = NmtConfig(transliterates=True, units="characters")

PRESETS = {
    "tiny": TINY | NmtConfig(image_size=128),
    "small": SMALL,
    "base": BASE,
    # Section 4.1 of the thesis; unspecified values follow the Transformer paper.
    "thesis": BASE
    | _PLAIN
    | NmtConfig(
        post_norm=True,
        batch_sentences=128,
        epochs=40,
        dropout=0.3,
        learning_rate=7e-4,
        warmup=4000,
        decay="inverse-sqrt",
        validate_every_epoch=True,
        beam=1,
        image_dropout=0.0,
        source_masking=0.0,
    ),
    # Section 4 of Shirai et al., but for the initial range.
    "adversarial": _PLAIN
    | NmtConfig(
        lstm="dot",
        layers=4,
        hidden_size=256,
        units="words",
        adversarial=True,
        batch_sentences=64,
        epochs=15,
        learning_rate=0.01,
        beta2=0.999,
        warmup=1,
        decay="none",
        dropout=0.0,
        label_smoothing=0.0,
        validate_every_epoch=True,
        select_by="perplexity",
    ),
    # Section 4.2 of Yamagishi et al.
    "bert-input": NmtConfig(lstm="dot", layers=2, hidden_size=768, units="words", dropout=0.3, bert=DEFAULT_BERT),
    "bert-fused": BASE | NmtConfig(lstm=None, units="words", dropout=0.3, bert=DEFAULT_BERT),
    # Section 4.3 of Kato and Fujii, which gives only the hidden size.
    "transliterate-lstm": _CHARACTER_LEVEL
    | NmtConfig(
        lstm="additive",
        layers=1,
        hidden_size=256,
        batch_sentences=64,
        epochs=20,
        learning_rate=5e-3,
        warmup=100,
        rdrop=0.0,
    ),
    "transliterate": _CHARACTER_LEVEL,
}


def apply_preset(options: NmtConfig) -> NmtConfig:
    """The preset's settings, overridden by `options` and by what those imply."""
    config = PRESETS[options.preset] | options if options.preset else options
    if options.batch_tokens:
        config |= NmtConfig(batch_sentences=None)
    if size := options.hidden_size:
        heads = 4 if size <= 256 else size // (32 if size % 64 else 64)
        config |= NmtConfig(feed_forward_size=4 * size, heads=heads)
    if options.romaji:
        config |= NmtConfig(transliterates=True)
    return config | NmtConfig(bert=None) if options.bert == "none" else config
