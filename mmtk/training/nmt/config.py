"""The settings of train-nmt. Does not import torch."""

from typing import Annotated, Literal

from mmtk.errors import UsageError
from mmtk.text.languages import LANGUAGE_CODE
from mmtk.training.config import Schedule
from mmtk.training.schema import BELOW_ONE, UNSET, Constraint, Flag, Settings, declare_preset_flag, limit_range

_AUTO = "[default: from the data and the budget]"
_LANGUAGE = Constraint("an ISO 639 code, such as en, de or pt-BR", LANGUAGE_CODE.fullmatch)
_HIDDEN_SIZE = Constraint("a multiple of 32 up to 8192", range(32, 8193, 32).__contains__)
_PRESET_FLAG = declare_preset_flag(
    *("tiny", "small", "base", "thesis"),
    *("adversarial", "bert-input", "bert-fused", "transliterate-lstm", "transliterate"),
    help=f"A named set of settings. {_AUTO}",
)
_BERT_HELP = "A Hugging Face encoder, or its directory, to encode the source with; or none."
_IMAGE_ENCODER_HELP = "The translator's image encoder: resnet50, a directory with its model.safetensors, or small."
_IMAGE_SIZE_HELP = "The image encoder's input size in pixels. [default: 224; 128 for tiny]"
_MASKING_HELP = "Mask words in this fraction of sentences, so that the image is needed. [default: 0.3 with images]"

ImageEncoderName = Annotated[str, Flag("--picture-encoder", _IMAGE_ENCODER_HELP, metavar="NAME", is_model_input=True)]
ImageSize = Annotated[int, Flag("--picture-size", _IMAGE_SIZE_HELP, limit_range(32, 1024))]
SourceMasking = Annotated[float, Flag("--source-masking", _MASKING_HELP, limit_range(0, 1))]


class NmtConfig(Settings):
    """The user's values override the preset's, and `choose_hyperparameters` fills in the rest."""

    preset: Annotated[str | None, _PRESET_FLAG] = None
    src_lang: Annotated[
        str | None, Flag("--src-lang", "The source language; selects sentence segmentation.", _LANGUAGE, "CODE")
    ] = None
    tgt_lang: Annotated[str | None, Flag("--tgt-lang", "The target language.", _LANGUAGE, "CODE")] = None
    units: Annotated[Literal["subwords", "words", "characters"], Flag("--units", "The token unit.")] = "subwords"
    vocab_size: Annotated[
        int | None, Flag("--vocab-size", f"Size of the joint vocabulary. {_AUTO}", limit_range(1))
    ] = None

    layers: Annotated[int, Flag("--layers", f"Encoder and decoder depth. {_AUTO}", limit_range(1, 64))] = UNSET
    hidden_size: Annotated[int, Flag("--width", f"The hidden size. {_AUTO}", _HIDDEN_SIZE)] = UNSET
    feed_forward_size: int = UNSET
    heads: int = UNSET
    post_norm: bool = False
    lstm: Annotated[
        Literal["dot", "additive"] | None, Flag("--lstm", "Train an LSTM with this attention, not a Transformer.")
    ] = None
    bidirectional: Annotated[bool, Flag("--bidirectional", "Use a bidirectional LSTM encoder.")] = False
    reverse_source: Annotated[bool, Flag("--reverse-source", "Reverse the LSTM encoder's input.")] = False
    init_range: Annotated[float, Flag("--init-range", "Range of the LSTM's initial weights.", limit_range(0))] = 0.08
    bert: Annotated[str | None, Flag("--bert", _BERT_HELP, metavar="NAME", is_model_input=True)] = None
    drop_net: Annotated[
        float, Flag("--drop-net", "Probability that a BERT-fused layer uses only one branch.", limit_range(0, 1))
    ] = 1.0
    adversarial: Annotated[
        bool, Flag("--adversarial", "Also train against a discriminator.", negation="--no-adversarial")
    ] = False
    joint: Annotated[bool, Flag("--joint", "Also train the other direction, into DIR/reverse.")] = False
    joint_weight: Annotated[
        float, Flag("--joint-weight", "Weight of the distance between the encoders' final states.", limit_range(0))
    ] = 1.0
    transliterates: bool = False
    romaji: Annotated[bool, Flag("--romaji", "Transliterate, and encode katakana as romaji.")] = False
    backwards: Annotated[
        bool, Flag("--backwards", "Transliterate from the last letter, for translate --agree-with.")
    ] = False

    epochs: float = UNSET  # when no budget is given
    batch_tokens: Annotated[int, Flag("--batch-tokens", f"Target tokens per batch. {_AUTO}", limit_range(1))] = UNSET
    batch_sentences: int | None = None  # in place of `batch_tokens`
    learning_rate: Annotated[float, Flag("--learning-rate", f"Peak value. {_AUTO}", limit_range(0))] = UNSET
    warmup: Annotated[int, Flag("--warmup", f"Learning rate warmup steps. {_AUTO}", limit_range(1))] = UNSET
    decay: Literal["linear", "inverse-sqrt", "none"] = "linear"
    beta2: float = 0.98
    dropout: Annotated[float, Flag("--dropout", f"The dropout probability. {_AUTO}", BELOW_ONE)] = UNSET
    rdrop: Annotated[float, Flag("--rdrop", f"R-Drop's weight; 0 for none. {_AUTO}", limit_range(0))] = UNSET
    label_smoothing: Annotated[
        float, Flag("--label-smoothing", "Probability mass spread over all tokens.", BELOW_ONE)
    ] = 0.1
    weight_decay: Annotated[float, Flag("--weight-decay", "AdamW's weight decay.", limit_range(0))] = 0.1
    average: bool = True

    validate_every_epoch: bool = False
    patience: Annotated[
        int | None, Flag("--patience", "Stop after this many validations without a gain; 0 disables.", limit_range(0))
    ] = 4
    select_by: Annotated[
        Literal["bleu", "perplexity", "accuracy"],
        Flag("--select-by", "The dev metric that selects the weights. [default: bleu; accuracy for words]"),
    ] = "bleu"
    beam: int = 5
    length_penalty: float = 1.0
    tune_lengths: bool = True

    image_encoder: ImageEncoderName = "resnet50"
    image_size: ImageSize = 224
    image_dropout: Annotated[float, Flag("--picture-dropout", "Probability of omitting an image.", BELOW_ONE)] = 0.3
    source_masking: SourceMasking = 0.0  # with images, a fraction of the sentences that have one

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.decay, self.warmup, self.validate_every_epoch, self.patience)


def check_combination(config: NmtConfig, is_multimodal: bool) -> None:
    """Rejects unsupported combinations, and options that would have no effect."""
    lstm, bert, joint, adversarial, explicit = config.lstm, config.bert, config.joint, config.adversarial, vars(config)
    has_lstm_option, backwards = config.bidirectional or config.reverse_source, config.backwards
    is_plain = not (is_multimodal or bert or adversarial)
    errors = {
        "--bidirectional and --reverse-source require an LSTM; add --lstm": has_lstm_option and not lstm,
        "--init-range applies to an LSTM's weights; add --lstm": "init_range" in explicit and not (lstm or adversarial),
        "--drop-net requires a Transformer with --bert": "drop_net" in explicit and (lstm or not bert),
        "--source-masking cannot be combined with --bert or --joint": config.source_masking and (bert or joint),
        "--backwards is for a transliterator; add --preset transliterate": backwards and not config.transliterates,
        "--joint-weight requires --joint": "joint_weight" in explicit and not joint,
        "--joint requires plain text, without images, --bert or --adversarial": joint and not is_plain,
        "an LSTM does not support images; use text-only records, or train a Transformer": lstm and is_multimodal,
    }
    for message, applies in errors.items():
        if applies:
            raise UsageError(message)
