"""A result belongs to the functions that made it and to the files that they read, wherever they run."""

import json
import signal
import sys
import threading
from pathlib import Path

import pytest
import torch

import slotlens
from slotlens._utils.opened_files import opened_by, watch_opened_files
from slotlens._utils.sources import uncommented_digest
from slotlens._utils.user_code import catch_user_errors, function_name, load_function, register_function
from slotlens.errors import SlotlensError
from slotlens.models.external.local import hash_model_code
from slotlens.runs.checkpoint_file import load_checkpoint
from slotlens.runs.recipe_file import load_recipe
from slotlens.runs.run import train
from slotlens.store.extraction import list_extractions
from slotlens.store.lineage import check_lineage, find_lineages
from slotlens.training import provenance
from tests.own_project import edit, perform, project_fixture  # noqa: F401
from tests.support import run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project")]
READ = "int(Path('settings.txt').read_text())"
PLACES = {
    "import": ("own_layers.py", "ITERATIONS = 2", f"from pathlib import Path\nITERATIONS = {READ}"),
    "call": ("own_layers.py", "range(ITERATIONS)", "range(int(open('settings.txt').read()))"),
}
BUILDERS = f"""
import functools, importlib, os, runpy
from pathlib import Path
import own_layers, own_model

def build():
    own_layers.ITERATIONS = {READ}
    return own_model.Model()

def other():
    return build()

@functools.lru_cache(None)
def settings():
    return {READ}

def cached():
    own_layers.ITERATIONS = settings()
    return own_model.Model()

def logging():
    with open("log.txt", "a") as log:
        log.write("built")
    Path("log.txt").read_text()
    Path(os.__file__).read_bytes()
    return own_model.Model()

def downloading():
    if not Path("backbone.txt").exists():
        Path("backbone.txt").write_text("weights")
    Path("backbone.txt").read_text()
    return own_model.Model()

def loading():
    Path(os.environ["OWN_CHECKPOINT"]).read_bytes()
    return build()

def computed_import():
    importlib.import_module("own_" + "settings")
    return own_model.Model()

def moving():
    os.chdir("codebase")
    return build()
"""


@pytest.fixture(autouse=True)
def _builders(project):
    Path("own_lens.py").write_text(BUILDERS)
    Path("settings.txt").write_text("2")


def trained(*changes):
    return load_checkpoint(train(load_recipe("own.toml", changes), Path("mine"), 0)[0])


def extract(function, *options, seed=0):
    """Extract bare weights, of which each seed has its own."""
    weights = torch.load("run/T0.pt")["weights"]
    torch.save({name: tensor * (1 + seed) for name, tensor in weights.items()}, f"weights{seed}.pt")
    common = ["--data", "data", "--task-pair", "E0/T0", "--images", 2, "--no-controls", "--store", "new"]
    common += ["--model", f"own_lens.py:{function}", "--seed", seed]
    return run("extract", f"weights{seed}.pt", *common, *options)


def models():
    return {lineage.seed: lineage.model for lineage in find_lineages(list_extractions(Path("new")))}


def n_iterations(store):
    return list_extractions(Path(store))[0].array("update_gate").shape[1]


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("place", ["import", "call", "build", "cached"])
def test_changed_settings_train_again_and_are_not_run_on_the_earlier_weights(capsys, place):
    build = "own_model:Model" if place in PLACES else f"own_lens.py:{place}"
    if place in PLACES:
        edit(*PLACES[place])
    before = trained(f"model.custom.build={build}")
    assert trained(f"model.custom.build={build}").id == before.id
    assert not list(Path("mine").glob("before-edit-*"))
    Path("settings.txt").write_text("3")
    command = ["extract", "mine/T0.pt", "--model", build, "--no-controls", "--store", "new", "--images", 2]
    assert run(*command) == 2
    assert "has changed: the file settings.txt." in capsys.readouterr().err
    assert trained(f"model.custom.build={build}").weights_digest != before.weights_digest
    assert [load_checkpoint(path).id for path in Path("mine").glob("before-edit-*/T0.pt")] == [before.id]
    assert run(*command) == 0
    assert n_iterations("new") == 3


def test_edited_code_runs_on_trained_weights_only_if_it_is_vouched_for(capsys):
    trained()
    edit("own_layers.py", "ITERATIONS = 2", "ITERATIONS = 2  # a comment")
    command = ["extract", "mine/T0.pt", "--model", "own_model:Model", "--no-controls", "--store", "new"]
    assert run(*command, "--images", 2, "--store", "commented") == 0
    edit("own_layers.py", "ITERATIONS = 2", "ITERATIONS = 1 + 1")
    assert run(*command) == 2
    assert "--code-version v1" in capsys.readouterr().err
    assert run(*command, "--code-version", "v1") == 0


def test_a_study_adopts_a_stage_that_was_stored_without_its_opened_files_only_once(monkeypatch):
    change = "model.custom.build=own_lens.py:build"
    identify = provenance.identify_files
    with monkeypatch.context() as patch:
        patch.setattr(provenance, "identify_files", lambda recipe: identify(recipe) | {"opened_files": None})
        assert len(perform(change).trained) == 2
    assert perform(change).trained == []
    Path("settings.txt").write_text("3")
    assert len(perform(change).trained) == 2


def test_outputs_and_libraries_files_do_not_count_and_a_computed_import_does():
    assert hash_model_code("own_lens.py:logging").opened_files == {}
    Path("own_settings.py").write_text(f"from pathlib import Path\nVALUE = {READ}\n")
    for _ in range(2):
        assert set(hash_model_code("own_lens.py:computed_import").opened_files) == {"own_settings.py", "settings.txt"}


@pytest.mark.parametrize("options", [(), ("--python", sys.executable)], ids=["here", "python"])
def test_seeds_with_other_settings_are_not_averaged(options):
    assert extract("build", *options) == 0
    Path("settings.txt").write_text("02")  # the arrays' shapes do not show this
    assert extract("build", *options, seed=1) == 0
    assert models() == {0: "Model [1]", 1: "Model [2]"}
    assert set(json.loads(next(Path("new").glob("*/manifest.json")).read_text())["opened_files"]) == {"settings.txt"}


@pytest.mark.parametrize("is_own", [True, False], ids=["each seed's", "the first seed's"])
def test_a_build_may_load_a_checkpoint(monkeypatch, is_own):
    for seed in range(3):
        if seed == 2:
            Path("settings.txt").write_text("02")
        monkeypatch.setenv("OWN_CHECKPOINT", f"weights{seed if is_own else 0}.pt")
        assert extract("loading", seed=seed) == 0
    assert models() == {0: "Model [1]", 1: "Model [1]", 2: "Model [2]"}


def test_a_comment_parts_no_runs_and_a_statement_does():
    assert extract("build") == 0
    edit("own_lens.py", "def build():", "# The final model\n\ndef build():  # of the paper")
    assert extract("build", "--task-pair", "E0/T1") == extract("build", seed=1) == 0
    check_lineage(find_lineages(list_extractions(Path("new")))[0])
    edit("own_lens.py", "# The final model", "FINAL = True")
    assert extract("build", seed=2) == 0
    assert models() == {0: "Model [1]", 1: "Model [1]", 2: "Model [2]"}


def test_a_hash_sign_in_a_string_is_no_comment_and_line_endings_do_not_count():
    digests = []
    for source in (b"a = '#1'\n", b"a = '#1'  # one\r\n\r\n", b"a = '#2'\n", b"\xff\0", b"\xfe\0"):
        Path("source.py").write_bytes(source)
        digests.append(uncommented_digest(Path("source.py")))
    assert digests[0] == digests[1]
    assert len(set(digests)) == 4


def test_a_download_counts_in_the_run_that_makes_it():
    assert set(hash_model_code("own_lens.py:downloading").opened_files) == {"backbone.txt"}


def test_the_callers_other_threads_are_not_watched(project):
    has_begun = threading.Event()
    earlier = threading.Thread(target=lambda: has_begun.wait() and Path("own.toml").read_bytes())
    earlier.start()
    with watch_opened_files(str(project), "build"):
        has_begun.set()
        started_inside = threading.Thread(target=Path("settings.txt").read_bytes)
        started_inside.start()
        started_inside.join()
        earlier.join()
    assert {file.name for file in opened_by([(str(project), "build")])} == {"settings.txt"}


def test_a_function_has_one_name_as_a_file_and_in_a_package():
    assert function_name("models/lens.py:build") == function_name("models.lens:build")


def test_another_function_replaces_nothing_and_is_averaged_only_if_vouched_for(capsys):
    assert extract("build") == 0
    assert extract("other") == 2
    assert "the functions (own_lens:build and own_lens:other)" in capsys.readouterr().err
    assert extract("other", seed=1) == 0
    assert len(set(models().values())) == 2
    vouched = ["--code-version", "v1", "--force"]
    assert extract("build", *vouched) == extract("other", *vouched, seed=1) == 0
    assert models() == {0: "Model", 1: "Model"}
    assert extract("other", "--code-version", "v2") == 2


def test_a_function_object_has_its_files_name_or_else_is_known_by_its_values():
    assert function_name(register_function(load_function("own_lens.py:build"), "build")) == "own_lens:build"
    names = [function_name(register_function(lambda slots=slots: slots, "build")) for slots in (2, 4, 2)]
    assert names[0] == names[2] != names[1]


@pytest.mark.parametrize("function", ["moving", "build"])
def test_code_that_changes_folder_reads_there_and_the_command_stays_here(project, function):
    Path("codebase").mkdir()
    Path("codebase/settings.txt").write_text("4")
    if function == "build":
        edit("own_lens.py", "def build", "os.chdir('codebase')\ndef build")
    assert extract(function, "--controls") == 0
    assert Path.cwd() == project
    assert n_iterations("new") == 4
    assert slotlens.open_store("new").slots.size


def test_an_exit_from_a_signals_handler_is_no_failure_of_the_users_code():
    previous = signal.signal(signal.SIGINT, lambda *_: sys.exit(-1))
    try:
        with pytest.raises(SystemExit), catch_user_errors("Running", ""):
            signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, previous)
    with pytest.raises(SlotlensError, match="SystemExit"), catch_user_errors("Running", ""):
        sys.exit(-1)
