"""Finding weights, against a stand-in for the hub: nothing is downloaded."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from plan_and_execute._models.resolve import resolve_model
from plan_and_execute._plan.errors import ConfigurationError

weights = pytest.importorskip("plan_and_execute._models.weights")

QWEN, _, QWEN_FILE = weights.PREFERRED.rpartition("/")
CHECKPOINT = {
    "config.json": '{"model_type": "llama"}',
    "tokenizer.json": '{"pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, '
    '{"type": "ByteLevel"}]}}',
    "tokenizer_config.json": "{}",
    "model.safetensors": "weights",
}


class Hub:
    def __init__(self, cache):
        self.cache, self.repos = cache, {weights.FALLBACK: CHECKPOINT}
        self.downloads, self.conversions, self.questions, self.news = [], [], [], []

    def model_info(self, repo, **options):
        if repo not in self.repos:
            raise OSError("refused")
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=n) for n in self.repos[repo]])

    def hf_hub_download(self, repo, file, dry_run=False):
        path = self.cache / f"models--{repo.replace('/', '--')}" / "snapshots" / "abc" / file
        if dry_run:
            return SimpleNamespace(will_download=not path.exists(), file_size=2.5e9)
        self.downloads.append(file)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.repos[repo][file])
        return str(path)

    def convert(self, folder, target, family):
        self.conversions.append(folder)
        time.sleep(0.05)
        target.write_text("converted " + (folder / "model.safetensors").read_text())

    def find(self, spec=None, *, agree=True):
        def confirm(question):
            self.questions.append(question)
            return agree

        return weights.WeightFinder(confirm, self.news.append).find(spec)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    stand_in = Hub(tmp_path / "hub")
    monkeypatch.setattr(weights, "hub", stand_in)
    monkeypatch.setattr(weights.conversion, "convert", stand_in.convert)
    monkeypatch.setattr(weights.constants, "HF_HUB_CACHE", str(stand_in.cache))
    monkeypatch.setattr(weights.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return stand_in


def test_the_preferred_model_is_asked_for_once_and_then_needs_no_hub(hub):
    hub.repos[QWEN] = {"other-Q8_0.gguf": "other", QWEN_FILE: "qwen"}
    assert hub.find().read_text() == "qwen"
    hub.repos = {}
    assert hub.find().read_text() == "qwen"
    assert hub.questions == [f"Download {QWEN} (2.5 GB) from huggingface.co?"]


def test_the_fallback_is_announced_and_converted_once(hub):
    assert hub.find().read_text() == "converted weights"
    assert f"Using {weights.FALLBACK} instead" in hub.news[0]
    hub.repos = {}
    assert hub.find().read_text() == "converted weights"
    assert len(hub.conversions) == len(hub.questions) == 1


@pytest.mark.parametrize(
    "file",
    ["HuggingFaceTB--SmolLM2-1.7B-Instruct-Q8_0", "ibm-granite--granite-3.3-2b-instruct-Q4_0"],
)
def test_another_model_that_the_user_has_is_used_only_by_name(hub, file):
    older = Path(f"assets/plan-and-execute/{file}.gguf").resolve()
    older.parent.mkdir(parents=True)
    older.touch()
    assert hub.find().read_text() == "converted weights"
    assert hub.find(file.rpartition("-")[0].replace("--", "/")) == older


def test_a_checkpoint_in_shards_is_asked_for_as_one_download(hub, monkeypatch):
    shards = {f"model-0000{n}-of-00002.safetensors": "weights" for n in (1, 2)}
    hub.repos["a/b"] = shards | {
        "config.json": '{"model_type": "granite"}',
        "tokenizer.json": '{"pre_tokenizer": {"type": "ByteLevel"}}',
        "tokenizer_config.json": "{}",
        "chat_template.jinja": "",
    }
    monkeypatch.setattr(weights.conversion, "convert", lambda _, target, family: target.touch())
    assert hub.find("a/b").name == hub.find("a/b").name == "a--b-Q4_0.gguf"
    assert hub.questions == ["Download a/b (5.0 GB) from huggingface.co?"]
    assert set(hub.downloads) == set(hub.repos["a/b"])


def test_a_refusal_downloads_nothing_and_tries_no_other_model(hub):
    hub.repos[QWEN] = {QWEN_FILE: "qwen"}
    with pytest.raises(ConfigurationError, match="was not downloaded"):
        hub.find(agree=False)
    assert (hub.downloads, len(hub.questions)) == ([], 1)


def test_callers_at_the_same_time_share_one_conversion(hub):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(hub.find, [weights.FALLBACK] * 4))) == 1
    assert len(hub.conversions) == 1


def test_a_conversion_that_fails_leaves_no_model(hub, monkeypatch):
    def fill_the_disk(folder, target, family):
        target.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(weights.conversion, "convert", fill_the_disk)
    with pytest.raises(ConfigurationError, match=r"No space left.*HF_HOME"):
        hub.find()
    assert {path.suffix for path in Path("assets").rglob("*.*")} <= {".lock"}


def test_a_repository_gives_its_usual_size_or_the_file_named(hub):
    hub.repos["a/b"] = {"mmproj-Q4_K_M.gguf": "eye", "b-f16.gguf": "16", "x/b-q4_k_m.gguf": "4"}
    assert hub.find("a/b").read_text() == "4"
    assert hub.find("a/b/b-f16.gguf").read_text() == "16"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("models/missing.gguf", "neither a GGUF file"),
        ("../up", "neither a GGUF file"),
        ("no/such", "Cannot get no/such"),
        ("other/network", "only SmolLM2"),
    ],
)
def test_a_wrong_name_is_explained_before_any_weights_are_fetched(hub, spec, message):
    hub.repos["other/network"] = CHECKPOINT | {"config.json": '{"model_type": "gpt2"}'}
    with pytest.raises(ConfigurationError, match=message):
        hub.find(spec)
    assert "model.safetensors" not in hub.downloads


def test_a_file_that_is_no_model_is_refused_quietly(capfd):
    pytest.importorskip("xllamacpp")
    Path("notes.gguf").write_text("not a model")
    with pytest.raises(ConfigurationError, match=r"cannot load .*notes\.gguf"):
        resolve_model("local:notes.gguf")
    assert capfd.readouterr() == ("", "")
