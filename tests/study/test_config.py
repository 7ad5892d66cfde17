import pickle
from operator import attrgetter
from pathlib import Path

import jsonschema
import pytest
import yaml
from pydantic import ValidationError

from boldgraph.common import package_resources
from boldgraph.config.fields import is_section
from boldgraph.config.loading import get_setting, list_presets, parse_setting, read_config, resolve_config
from boldgraph.config.models import FIELDS
from boldgraph.config.schema import SCHEMA_PATH, build_json_schema, format_json_schema
from boldgraph.errors import InputError
from boldgraph.preprocess.regression.strategies import STRATEGIES

SETTING_KEYS = [key for key, field in FIELDS.items() if not is_section(field.annotation)]


def resolve_settings(*texts):
    return resolve_config(*map(parse_setting, texts))


def iter_leaf_keys(mapping, prefix=""):
    for key, value in mapping.items():
        is_nested = isinstance(value, dict) and value
        yield from iter_leaf_keys(value, f"{prefix}{key}.") if is_nested else [prefix + key]


def test_models_and_defaults_have_the_same_keys_in_the_same_order():
    defaults = yaml.safe_load((package_resources.ROOT / "config.yaml").read_text())
    jsonschema.validate(defaults, build_json_schema())
    assert list(iter_leaf_keys(defaults)) == SETTING_KEYS


def test_schema_file_is_current():
    assert SCHEMA_PATH.read_text() == format_json_schema(), "Run python -m boldgraph.config.schema"


@pytest.mark.parametrize(
    "layer",
    [{"sead": 1}, {"smoothing": {"fwhm": 31}}, {"dag": {"penalties": [-1, 1]}}, {"analyses": ["dag", "dag"]}],
)
def test_schema_rejects_what_the_models_reject(layer):
    assert not jsonschema.Draft202012Validator(build_json_schema()).is_valid(layer)
    with pytest.raises(InputError):
        resolve_config(layer)


def test_manual_documents_every_setting():
    manual = (package_resources.ROOT / "docs/config.md").read_text()
    assert [key for key in SETTING_KEYS if f"`{key}`" not in manual] == []


def test_config_is_frozen_and_picklable():
    config = resolve_settings("atlas.image=/a")
    assert pickle.loads(pickle.dumps(config)) == config
    with pytest.raises(ValidationError, match="frozen"):
        config.dag.rows = "betas"


def test_integral_numbers_are_dumped_as_integers():
    config = resolve_config({"smoothing": {"fwhm": 6.0}, "dag": {"penalties": ["1.0", 0.5]}})
    dumped = config.model_dump(mode="json")
    assert repr([dumped["smoothing"]["fwhm"], dumped["dag"]["penalties"]]) == "[6, [1, 0.5]]"


def test_later_layers_take_precedence(write_file, tmp_path):
    assert [resolve_settings(f"species={name}").smoothing.fwhm for name in ("human", "rat", "mouse")] == [
        6,
        0.6,
        0.4,
    ]
    write_file(
        "study/code/boldgraph.yaml", "species: rat\nseed: 1\nwindows: {count: 2}\nquality: {spike: 0.2}\n"
    )
    file = write_file("mine.yaml", "seed: 2\nwindows:\n  count: 3\n")
    config = resolve_config(read_config(file), parse_setting("seed=3"), {"input": tmp_path / "study"})
    keys = ("smoothing.fwhm", "quality.spike", "windows.count", "seed", "classification.folds")
    assert list(attrgetter(*keys)(config)) == [0.6, 0.2, 3, 3, 4]
    assert resolve_settings("species=rat", "smoothing.fwhm=null").smoothing.fwhm == 0.6


@pytest.mark.parametrize("name", list_presets())
def test_user_settings_override_preset(name):
    preset, config = (
        read_config(package_resources.ROOT / f"resources/presets/{name}.yaml"),
        resolve_settings(f"preset={name}"),
    )
    for key in iter_leaf_keys(preset):
        assert get_setting(preset, key) in (None, attrgetter(key)(config))
    assert resolve_settings(f"preset={name}", "analyses=[]").analyses == []


def test_resolved_config_round_trips(write_file):
    config = resolve_settings(
        "species=rat", "groups.control=NO", "participants=[010, 1e3]", "quality.exclude={007: woke}"
    )
    assert (config.groups.control, config.participants) == ("NO", ["010", "1e3"])
    assert config.quality.exclude == {"007": "woke"}
    assert (
        resolve_config(config)
        == config
        == resolve_config(
            read_config(write_file("saved.yaml", yaml.safe_dump(config.model_dump(mode="json"))))
        )
    )
    jsonschema.validate(config.model_dump(mode="json"), build_json_schema())


def test_relative_paths_resolve_from_their_source(write_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write_file("settings/rats.yaml", "atlas:\n  image: ../atlas.nii\n").relative_to(tmp_path)
    config = resolve_config(read_config(file), parse_setting("atlas.labels=[old] labels #2.tsv"))
    assert config.atlas.image == tmp_path / "atlas.nii"
    assert config.atlas.labels == tmp_path / "[old] labels #2.tsv"
    assert config.output == tmp_path / "results"


def test_named_and_custom_atlas_replace_each_other():
    assert resolve_settings("atlas.image=/a", "atlas.labels=/b", "atlas.name=aal").atlas.model_dump() == {
        "name": "aal",
        "image": None,
        "labels": None,
        "networks": None,
    }
    assert resolve_settings("atlas.name=aal", "atlas.labels=/b", "atlas.image=/a").atlas.model_dump() == {
        "name": None,
        "image": Path("/a"),
        "labels": Path("/b"),
        "networks": None,
    }


@pytest.mark.parametrize(
    "line",
    [
        "output: /elsewhere",
        "input: ..",
        "atlas: {name: aal}",
        "Atlas.Name: aal",
        "dag.priors: ../../mine.tsv",
    ],
)
def test_study_config_cannot_write_or_download(write_file, tmp_path, line):
    write_file("study/code/boldgraph.yaml", line)
    with pytest.raises(InputError, match="a study's own file may not"):
        resolve_config({"input": tmp_path / "study"})


def test_loosely_formatted_config_equals_canonical(write_file):
    clean = (
        "species: rat\nanalyses: [dag]\nsmoothing: {fwhm: 1}\n"
        "realign: {unwarp: false}\ndenoise: {band: [0.01, 0.1]}"
    )
    loose = (
        "\ufeff---\r\nSpecies:\xa0Rat  \r\nanalyses: DAG # only\r\nsmoothing.fwhm: '1.0'\r\n"
        "realign:\r\n  unwarp: No\r\ndenoise:\r\n  band: [1e-2, .1]\r\ngroups:\r\n"
    )
    first, second = (resolve_config(read_config(write_file("c.yaml", text))) for text in (clean, loose))
    assert first.model_dump_json() == second.model_dump_json()


def test_every_strategy_is_allowed():
    for name in (*STRATEGIES, "motion24+global"):
        assert resolve_settings(f"denoise.strategy={name.upper()}").denoise.strategy == name


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("speces=rat", "speces is not a setting. Did you mean species?"),
        ("smoothing.fwmh=6", "Did you mean smoothing.fwhm?"),
        ("smothing.fwhm=6", "Did you mean smoothing.fwhm?"),
        ("folds=5", "Did you mean classification.folds?"),
        ("permutations=5", "classification.permutations or dag.permutations"),
        ("smoothing=6", "a section with the keys fwhm"),
        ("species=cat", "Use one of human, rat or mouse"),
        ("seed=1.5", "a whole number"),
        ("seed=true", "a whole number"),
        ("smoothing.fwhm=0,6", "cannot be '0,6'. Use a number"),
        ("smoothing.fwhm=.nan", "Use a number"),
        ("repetition_time=2000", "seconds, not milliseconds"),
        ("classification.models=[logistic, sarnbf]", "cannot be sarnbf"),
        ("denoise.strategy=motion6+", "several joined by"),
        ("quality.exclude=[sub-01]", "with a reason"),
        ("quality.exclude={sub-01: }", "quality.exclude.sub-01 cannot be empty"),
        ("dag.screen=0", "Use a number, above 0, at most 1"),
        ("atlas.image=''", "Use a path"),
        ("preset=gong", "There is no preset gong"),
        ("species", "write KEY=VALUE"),
        ("analyses=[dag", "--set analyses"),
    ],
)
def test_invalid_setting_names_the_remedy(text, cause):
    with pytest.raises(InputError) as caught:
        resolve_settings(text)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sead: 1\nspecies: cat\ndag: {scor: bic}\n", "3 problems"),
        ("groups: {column: a}\ngroups: {control: b}\n", "groups is set twice"),
        ("groups:\n\tcolumn: a\n", "line 2.*tab"),
        ("- rat\n", "should hold settings"),
        ("seed: 1\n---\nseed: 2\n", "several documents"),
        ("participants: &a [x]\nquality: {include: *a}\n", "aliases"),
        ("seed: !!python/object/apply:int [3]\n", "seed cannot be"),
        ("seed: " + "[" * 5000, "nesting"),
        ("#" * 2**20 + "\n", "limit of 1 MiB"),
    ],
    ids=range(9),
)
def test_invalid_file_is_named_in_the_error(write_file, text, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read_config(write_file("mine.yaml", text))
    assert "mine.yaml" in str(caught.value)
