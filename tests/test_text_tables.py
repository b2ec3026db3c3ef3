from mmtk.text_tables import format_table


def test_format_table_aligns_columns_without_trailing_spaces():
    rows = [["model", "BLEU", ""], ["round-10", "7.5", "best"]]
    assert format_table(rows, left_aligned_columns=(0, 2)) == ["model     BLEU", "round-10   7.5  best"]
