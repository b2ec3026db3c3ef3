"""End-to-end tests of `mmtk report`: pages are built from the golden models and parsed as HTML."""

import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest

from mmtk import MmtkError, Translator
from mmtk.backtranslation.results import STAGE_DESCRIPTIONS, build_table_rows, read_results
from mmtk.cli.app import run
from mmtk.corpus.images import write_image
from mmtk.models.storage.model_directory import read_tensors, write_tensors

GOLDEN_MODELS = Path(__file__).parents[1] / "models" / "golden_models" / "format-1"
SPECIAL_CHARACTERS = """<script>alert("a")</script> 'b' &amp; 犬が走る $x^2$ {{ 7*7 }}"""


class TreeParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, dict(attributes))
        if tag in ("meta", "img"):
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def run_report(directory, *options):
    output_path, parser = directory.parent / "page.html", TreeParser()
    run(["report", *map(str, [directory, "--out", output_path, "--device", "cpu", *options])])
    parser.feed(output_path.read_text(encoding="utf-8"))
    return parser.tree.close()


def get_texts(element, path):
    return [" ".join("".join(match.itertext()).split()) for match in element.iterfind(path)]


def get_section_ids(page):
    return [section.get("id") for section in page.iter("section")]


def get_notices(page):
    return " ".join(get_texts(page, ".//*[@class='notice']"))


def get_image_rows(page):
    return [[img.get("src") for img in row.iter("img")] for row in page.iterfind(".//*[@id='pictures']/article")]


def add_model(directory, kind=None):
    shutil.copytree(GOLDEN_MODELS / (kind or directory.name), directory)
    (directory / "log.jsonl").write_text('{"phase": "p", "step": 25, "epoch": 1, "seconds": 1, "loss": 2.5}\n')
    return directory


def build_result(stage, **fields):
    paths = {"translator": f"{stage}/translator", "generator": f"{stage}/generator"}
    return {"stage": stage, "dev_bleu": 40.5, "test_bleu": 39.25} | paths | fields


@pytest.fixture
def captions(tmp_path):
    for index in range(2):
        write_image(tmp_path / f"{index}.png", np.random.default_rng(index).integers(0, 256, (30, 50, 3), np.uint8))
    lines = [("a dog", 0), ("the same image", 0), ("a cat runs", 1)]
    return [{"src": source, "tgt": "ein Hund", "image": str(tmp_path / f"{image}.png")} for source, image in lines]


@pytest.fixture
def run_directory(tmp_path, captions, write_records):
    directory, stages = tmp_path / "bt", ["initial", "round-2", "round-10"]
    for stage in stages:
        add_model(directory / stage / "translator")
        add_model(directory / stage / "generator")
        write_records(directory / stage / "triplets.jsonl", [record | {"tgt": stage} for record in captions])
    add_model(directory / "best", "translator")
    write_records(directory / "results.jsonl", [build_result(stage, best=stage == "round-2") for stage in stages])
    return directory


def test_run_report_has_all_sections_and_is_self_contained(run_directory):
    page = run_report(run_directory)
    assert get_section_ids(page) == ["results", "pictures", "attention", "curves"] and not get_notices(page)
    assert [get_texts(row, "*") for row in page.iter("tr")] == [
        [" ".join(cell.split()) for cell in row] for row in build_table_rows(read_results(run_directory))
    ]
    assert get_texts(page, ".//tr[@class='best']/th")[0].startswith("round-2")
    assert get_texts(page, ".//*[@id='results']//dd") == [STAGE_DESCRIPTIONS["initial"], STAGE_DESCRIPTIONS["round"]]
    assert get_texts(page, ".//*[@class='generated']//p") == ["a dog", "initial", "a cat runs", "initial"]
    assert get_texts(page, ".//*[@class='generated'][1]//figcaption") == [
        "real image",
        "initial",
        "round-2",
        "round-10",
    ]
    assert "is round-2 (best)" in get_texts(page, ".//*[@id='attention']/p")[0]
    urls = re.findall(r'(?:src="|href="|url\(|@import)(.{5})', (run_directory.parent / "page.html").read_text("utf-8"))
    assert urls and all(url.startswith(("data:", "#")) for url in urls)


def test_ablation_stages_appear_in_table_without_images(run_directory, write_records):
    fields = {"dev_interval": [39, 42], "test_interval": [38, 41], "p_value": 0.0001, "against": "initial"}
    control = build_result("initial") | fields | {"stage": "shuffled", "dev_bleu": None}
    write_records(run_directory / "results.jsonl", [build_result("initial", best=True), control])
    page = run_report(run_directory)
    assert get_texts(page, ".//tbody/tr[2]/*") == build_table_rows(read_results(run_directory))[2]
    assert STAGE_DESCRIPTIONS["shuffled"] in get_texts(page, ".//dd") and list(map(len, get_image_rows(page))) == [4, 4]


def test_image_row_varies_only_with_generator(run_directory):
    path = run_directory / "round-10" / "generator" / "model.safetensors"
    write_tensors(path, {name: weight * 2 for name, weight in read_tensors(path).items()})
    rows = get_image_rows(run_report(run_directory))
    assert all(image != initial == same != changed for image, initial, same, changed in rows)
    assert rows[0][1] != rows[1][1]


def test_model_translation_replaces_missing_target(run_directory, captions, write_records):
    image = captions[0]["image"]
    translation = Translator(run_directory / "best", device="cpu").translate("a dog", image)
    page_without_target = run_report(
        run_directory, "--records", write_records(run_directory.parent / "a", [{"src": "a dog", "image": image}])
    )
    assert [cell.text for cell in page_without_target.iterfind(".//*[@id='attention']//dd")] == ["a dog", translation]
    page_with_target = run_report(
        run_directory, "--records", write_records(run_directory.parent / "b", [captions[0] | {"tgt": translation}])
    )
    assert get_image_rows(page_without_target) == get_image_rows(page_with_target)


def test_attention_circles_match_regions_and_share_scale(run_directory, monkeypatch):
    peaked, nearly_flat = [0.01] * 16, [0.0625] * 16
    peaked[7], nearly_flat[0], nearly_flat[1] = 0.85, 0.065, 0.06
    hypotheses = Translator.hypotheses

    def override_attention(*arguments, **options):
        results = hypotheses(*arguments, **options)
        for (best, *_), row in zip(results, (peaked, nearly_flat), strict=True):
            best.attention[0]["regions"] = [row] * len(best.attention[0]["source"])
        return results

    monkeypatch.setattr(Translator, "hypotheses", override_attention)
    first, second = run_report(run_directory).iterfind(".//*[@id='attention']/article")
    assert get_texts(first, ".//figcaption")[2:] == ["a 85.0%", "dog 85.0%"]
    for article, weights in ((first, peaked), (second, nearly_flat)):
        path = article.findall(".//path")[-1].get("d")
        center_x, top, radius = np.array(re.findall(r"M(\d+) (-?\d+)a(\d+)", path), float).T
        assert (radius / 250) ** 2 == pytest.approx(weights, rel=0.02)
        assert (center_x[7], top[7] + radius[7]) == (875, 375)
    assert ["Nearly flat" in get_texts(article, "p")[0] for article in (first, second)] == [False, True]


def test_user_text_is_escaped(run_directory, captions, write_records):
    directory = run_directory.rename(run_directory.with_name("<i>\"&'走$"))
    write_records(directory / "best" / "log.jsonl", [{"phase": "p", "step": 1, SPECIAL_CHARACTERS: 1}])
    records = [
        captions[0] | {"src": SPECIAL_CHARACTERS, "tgt": SPECIAL_CHARACTERS},
        {"src": "a", "image": "/<script>.png"},
    ]
    page = run_report(directory, "--records", write_records(run_directory.parent / "<u>.jsonl", records))
    assert get_texts(page, ".//h1") == [directory.name] and "/<script>.png" in get_notices(page)
    assert get_texts(page, ".//*[@class='generated'][1]//p") == [SPECIAL_CHARACTERS] * 2
    assert get_texts(page, ".//*[@id='attention']/article[1]//dd")[::2] == [SPECIAL_CHARACTERS] * 2
    assert "".join(get_texts(page, ".//bdi")) == SPECIAL_CHARACTERS.replace(" ", "")
    single = run_report(directory / "best")
    assert single.find(".//svg").get("aria-label") == f"{SPECIAL_CHARACTERS} by step"
    assert not {"script", "i", "u"} & {element.tag for document in (page, single) for element in document.iter()}


def test_translations_and_stage_names_are_escaped(run_directory, write_records, monkeypatch):
    stage, hypotheses = """<i>"'&amp;""", Translator.hypotheses

    def override_text(*arguments, **options):
        return [[best._replace(text=SPECIAL_CHARACTERS)] for best, *_ in hypotheses(*arguments, **options)]

    monkeypatch.setattr(Translator, "hypotheses", override_text)
    for name in ("round-2", "round-10"):
        (run_directory / name).rename(run_directory / f"{stage}{name}")
    write_records(
        run_directory / f"{stage}round-2/generator/log.jsonl",
        [{"phase": prefix + stage, "step": 1, "x": 1} for prefix in "ab"],
    )
    missing_result = build_result("gone", generator=f"../{stage}")
    write_records(
        run_directory / "results.jsonl", [missing_result, build_result(f"{stage}round-2", best=True, against=stage)]
    )
    directory = run_directory.rename(run_directory.with_name("<u>&lt;"))
    page = run_report(directory, "--records", write_records(run_directory.parent / "records", [{"src": "a"}]))
    assert not {"script", "i", "u"} & {element.tag for element in page.iter()}
    assert get_texts(page, ".//title") == ["<u>&lt;: mmtk report"]
    assert get_texts(page, ".//*[@class='generated']//p") == [
        "a",
        SPECIAL_CHARACTERS,
        f"Translated by {stage}round-2 (best).",
    ]
    assert get_texts(page, ".//*[@id='attention']//dd") == ["a", SPECIAL_CHARACTERS]
    assert get_texts(page, ".//tbody/tr[2]/*")[::5] == [f"{stage}round-2", stage]
    assert f"saved: initial, {stage}round-10" in get_notices(page) and f"../{stage}." in get_notices(page)
    assert f"Generated by {stage}round-2" in [img.get("alt") for img in page.iter("img")]
    assert f"{stage}round-2 generator" in get_texts(page, ".//summary") and f"a{stage}: x 1" in get_texts(
        page, ".//figcaption"
    )


def test_missing_image_is_listed_and_other_examples_are_shown(run_directory, captions):
    Path(captions[0]["image"]).unlink()
    page = run_report(run_directory)
    assert captions[0]["image"] in get_notices(page) and list(map(len, get_image_rows(page))) == [3, 4]
    assert get_texts(page, ".//bdi") == ["a", "cat", "runs"]


def test_unfinished_run_reports_available_stages(run_directory, write_records):
    write_records(run_directory / "results.jsonl", [build_result("initial", best=True)])
    (run_directory / "round-10" / "generator" / "config.json").unlink()
    page = run_report(run_directory)
    assert "round-2, round-10" in get_notices(page) and len(get_texts(page, ".//summary")) == 6
    assert get_texts(page, ".//*[@class='generated'][1]//figcaption") == [
        "real image",
        "initial",
        "round-2, unfinished",
    ]
    shutil.rmtree(run_directory)
    (run_directory / "resume").mkdir(parents=True)
    assert "not begun" in get_notices(run_report(run_directory))
    (run_directory / "text-only" / "translator").mkdir(parents=True)
    assert get_section_ids(run_report(run_directory)) == ["curves"]


def test_attention_uses_last_round_when_best_is_text_only(run_directory):
    config = json.loads((run_directory / "best" / "config.json").read_text())
    (run_directory / "best" / "config.json").write_text(json.dumps(config | {"pictures": None}))
    for stage in ("no-pictures/round-1", "no-pictures/initial", "true-triplets"):
        add_model(run_directory / stage / "translator")
    page = run_report(run_directory)
    assert "is round-10," in get_texts(page, ".//*[@id='attention']/p")[0]
    last = [name.split()[0] for name in get_texts(page, ".//summary")[-4:]]
    assert last == ["round-10", "true-triplets", "no-pictures/initial", "no-pictures/round-1"]


def test_inherited_generator_is_first_while_it_exists(run_directory, write_records):
    (run_directory / "initial").rename(run_directory.parent / "earlier")
    rows = [
        build_result("initial", generator="../earlier/generator"),
        build_result("round-2"),
        build_result("round-10", best=True),
    ]
    write_records(run_directory / "results.jsonl", rows)
    page = run_report(run_directory, "--examples", 1)
    assert list(map(len, get_image_rows(page))) == [4] and get_texts(page, ".//*[@class='generated']//p") == [
        "a dog",
        "round-2",
    ]
    shutil.rmtree(run_directory.parent / "earlier")
    page = run_report(run_directory, "--examples", 1)
    assert list(map(len, get_image_rows(page))) == [3] and "earlier/generator" in get_notices(page)


@pytest.mark.parametrize(("kind", "section"), [("translator", "attention"), ("generator", "pictures")])
def test_single_model_report_has_matching_sections(tmp_path, captions, kind, section):
    model = add_model(tmp_path / kind)
    page = run_report(model)
    assert get_section_ids(page) == ["curves"] and "--records" in get_notices(page)
    (tmp_path / "records").write_text('{"src": "犬", "image": "0.png"}\r\n{"src": ""}', encoding="cp932")
    page = run_report(model, "--records", tmp_path / "records", "--image-root", tmp_path, "--encoding", "cp932")
    assert get_section_ids(page) == [section, "curves"] and not get_notices(page)
    assert get_texts(page, ".//*[@class='source']") == ["犬", ""]
    assert ("this generator requires a tgt" in get_texts(page, ".//div")) == (kind == "generator")


@pytest.mark.parametrize(
    ("records", "message"),
    [([], "no records"), ([{"tgt": "a"}], 'line 1: the record has no "src"'), ([{"src": "a" * 1001}], "over 1,000")],
)
def test_invalid_examples_are_rejected(tmp_path, write_records, records, message):
    with pytest.raises(MmtkError, match=message):
        run_report(tmp_path / "bt", "--records", write_records(tmp_path / "records", records))


def test_unrelated_directory_is_rejected_without_output(tmp_path):
    with pytest.raises(MmtkError, match="no such directory"):
        run_report(tmp_path / "bt")
    (tmp_path / "bt").mkdir()
    with pytest.raises(MmtkError, match="neither a model nor a run"):
        run_report(tmp_path / "bt")
    assert not (tmp_path / "page.html").exists()
