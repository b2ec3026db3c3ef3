"""The names of bt-iterate's stages, which are also directory names and values in results.jsonl."""

TEXT_ONLY, INITIAL, ROUND = MAIN_STAGE_KINDS = ("text-only", "initial", "round")


def format_round_name(round_number: int) -> str:
    return f"{ROUND}-{round_number}"


def get_stage_kind(stage: str) -> str:
    """ROUND for every round; any other stage is its own kind."""
    return ROUND if stage.startswith(f"{ROUND}-") else stage


def is_main_stage(stage: str) -> bool:
    """False for the baselines and ablations."""
    return get_stage_kind(stage) in MAIN_STAGE_KINDS


def is_multimodal_stage(stage: str) -> bool:
    return get_stage_kind(stage) in (INITIAL, ROUND)


def get_next_stage(stage: str) -> str | None:
    """The main stage that is trained from `stage`, if any."""
    if get_stage_kind(stage) == ROUND:
        return format_round_name(int(stage.removeprefix(f"{ROUND}-")) + 1)
    return {TEXT_ONLY: INITIAL, INITIAL: format_round_name(1)}.get(stage)


def get_stage_sort_key(stage_path: str) -> tuple[str, int, int, str]:
    """Main stages first, then the others, then those in a control's subdirectory. round-10 follows round-9."""
    control, _, stage = stage_path.rpartition("/")
    rank = MAIN_STAGE_KINDS.index(get_stage_kind(stage)) if is_main_stage(stage) else len(MAIN_STAGE_KINDS)
    return control, rank, len(stage), stage
