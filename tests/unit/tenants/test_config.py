import os

import pytest

from gpuwarden.config import load_config
from gpuwarden.errors import BadInputError

TOKEN = "0123456789-not-for-printing"
SAMPLE = """\
[default]
cores = 50

[[tenant]]
cgroup = "/system.slice/train-*.service"
name = "训练"
memory = "8Gi"
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GPUWARDEN_")]:
        monkeypatch.delenv(name)

    def load(content):
        path = tmp_path / "config.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_editors_do_not_change_the_meaning(load, encoding, newline):
    config = load(SAMPLE.replace("\n", newline).encode(encoding))
    [rule] = config.tenant
    assert (config.default.cores, rule.name, str(rule.memory)) == (50, "训练", "8Gi")


def test_a_variable_turns_admission_off(load, monkeypatch):
    monkeypatch.setenv("GPUWARDEN_GPUS__ADMISSION", "false")
    assert load("[gpus]\nmax_tenants = 3").gpus.given() == {"max_tenants": 3, "admission": False}


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("[defaults]\ncores = 30", "defaults: unknown key"),
        ("_env_file = 'x'", "_env_file: unknown key"),
        ("[default]\ncore = 30", "config.toml: default.core: unknown key; use cores, memory"),
        ("[control]\ngate = 1\ngone = 1", "control.gate: Input should be"),
        ("[control.gate]\ngone = 1\n[control.gate.kp]\nx = 1", "control.gate.kp"),
        ("control = 1", "control: Input should be"),
        ("[[tenant]]\nservice = 'a'", "cgroup, unit, slurm_job"),
        ("[default]\r\nmemory = 8Gi\r\n", "text needs quotes"),
        ("[default]\npriority = high  # it's urgent", "text needs quotes"),
        ("[[gpus]]\npolicy = 'off'", "write [gpus] for all cards"),
        ("[default]\nmemory = 8000", "default.memory: 8000 has no unit"),
        ("[default]\nweight = 0", "default.weight: 0 is not a weight"),
        ("[default]\ncores = 30\nceiling = 20", "default: a ceiling of 20 is below"),
        ("[gpus]\nmemory_overcommit = 99", "gpus.memory_overcommit"),
        ("[gpus]\nequal_slices = true", "gpus: equal_slices needs"),
        ("[[gpu]]\nindex = 0\nequal_slices = true", "gpu[0]: equal_slices needs"),
        ("[[gpu]]\npolicy = 'off'", "exactly one of index and uuid"),
        ("[users]\nname = 'ada'", "users.name: [users] is for everyone"),
        ("[users.ada]\nmemory = '1Gi'", "write [[user]] with a name or a group"),
        ("[[slurm]]\nshards = true", "slurm: Input should be one table of keys"),
        ("[gpu]\npolicy = 'off'", "write [gpus] for all cards"),
        ("[default]\ngrace_seconds = true", "default.grace_seconds"),
        ("[control.gate]\nkp = nan", "control.gate.kp"),
        (SAMPLE + "[[tenant]]\ncgroup = '/a'\ncores = 0", "tenant[1].cores"),
        ("[[tenant]]\ncores = 30", "tenant[0]: give exactly one of cgroup"),
        ("[[tenant]]\ncgroup = '/'", "root cgroup"),
        ("[[tenant]]\ncgroup = '/sys/fs/cgroup/a'", "mount point"),
        ("[tenant]\ncgroup = '/a'", "[[tenant]]"),
        ("[api]\nport = 9000", "token"),
        ("[api]\nport = 9000\ntoken = 'short'", "api.token"),
        ("[api]\ntls_key = 'key.pem'", "tls_certificate"),
        ("[default]\ncores = ", "not valid TOML"),
        (SAMPLE.encode("gbk"), "line 6 is not UTF-8"),
    ],
)
def test_a_bad_file_names_the_cause(load, content, named):
    with pytest.raises(BadInputError) as refusal:
        load(content)
    assert named in str(refusal.value)


def test_unknown_tuning_is_named_as_text_and_changes_nothing(load, monkeypatch):
    known = "[control.gate]\nkp = 0.5\n"
    plain = load(known)
    monkeypatch.setenv("GPUWARDEN_CONTROL__PAUSE__GONE", "{")
    monkeypatch.setenv("GPUWARDEN_CONTROL__OLD", "1")
    monkeypatch.setenv("GPUWARDEN_CONTROL__OLD__DEEP__ER", "1")
    config = load(known + 'burst = 1\n"\\u001b[2J\\n训" = 2\n[[control.board]]\nsize = 3')
    assert config.control == plain.control and plain.ignored() is None
    assert set(config.ignored().partition(": ")[2].split(", ")) == {
        f"control.{key}"
        for key in ("gate.burst", r"gate.\x1b[2J\n训", "board", "pause.gone", "old")
    }


def test_a_flood_of_unknown_tuning_makes_a_short_message(load):
    message = load("[control]\n" + "".join(f"{'k' * 500}{n} = 1\n" for n in range(100))).ignored()
    assert message.endswith(" and 80 more") and len(message) < 2000


def test_variables_override_single_keys(load, monkeypatch):
    monkeypatch.setenv("GPUWARDEN_DEFAULT__MEMORY", "25%")
    monkeypatch.setenv("GPUWARDEN_CONTROL__GATE__KP", "0.5")
    monkeypatch.setenv("GPUWARDEN_API__TOKEN", "1234567890123456")
    monkeypatch.setenv("GPUWARDEN_DIR", "/not/a/setting")
    config = load("[default]\ncores = 50\nmemory = '1Gi'\n[api]\nport = 9000")
    assert (config.default.cores, str(config.default.memory)) == (50, "25%")
    assert config.control.gate.kp == 0.5
    assert config.api.bearer_tokens()[0] == "1234567890123456"


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("GPUWARDEN_DEFAULT__CORES", "default.cores.* or GPUWARDEN_DEFAULT__CORES"),
        ("GPUWARDEN_DEFAULT__CORS", "default.cors: unknown key"),
        ("GPUWARDEN_DEFAULT_CORES", "write GPUWARDEN_DEFAULT__CORES"),
        ("GPUWARDEN_TENANT", "tenant"),
    ],
)
def test_a_bad_variable_is_named(load, monkeypatch, name, named):
    monkeypatch.setenv(name, "lots")
    with pytest.raises(BadInputError, match=named):
        load("")


@pytest.mark.parametrize(
    "line", [f"tokn = '{TOKEN}'", f"token = ['{TOKEN}']", f"token = {TOKEN}", f"token = '{TOKEN}'"]
)
def test_no_error_quotes_the_token(load, line):
    with pytest.raises(BadInputError) as refusal:
        load(f"[api]\nport = 9000\ntls_key = 'alone.pem'\n{line}")
    assert TOKEN not in str(refusal.value)


def test_a_token_file_may_come_from_windows(load, tmp_path):
    (tmp_path / "token").write_bytes(f"{TOKEN}\r\n".encode("utf-8-sig"))
    config = load(f"[api]\nport = 9000\ntoken_file = '{tmp_path}/token'")
    assert config.api.bearer_tokens()[0] == TOKEN


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('url = "localhost:8086"', "influxdb.url: must be like"),
        ('url = "http://me:hunter2@host"', "influxdb.url: must not hold a password"),
        ('url = "http://me:hunter2"', "influxdb.url: must be like"),
        ('url = "http://host?p=hunter2"', "influxdb.url: must not hold"),
        ('bucket = "b"', "url is missing"),
        ('url = "http://h"\ntoken = "hunter2"\ntoken_file = "f"', "not both"),
        ('url = "http://h"\ntoken = "hunter2\\nmore"', "one line"),
        ('url = "http://h"\ntoken_file = "/no/such"', "influxdb.token_file: cannot read"),
        ('url = "http://h"\nca_file = "/no/such"', "influxdb.ca_file"),
    ],
)
def test_a_bad_influxdb_section_is_named_and_no_secret_is_repeated(tmp_path, lines, words):
    (tmp_path / "config.toml").write_text(f"[influxdb]\n{lines}")
    with pytest.raises(BadInputError, match=words) as refusal:
        load_config(tmp_path / "config.toml").influxdb.check_files()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("users.on_idle = 'swap'", "users.on_idle"),
        ("users.on_idle = 'swap'\ndefault.idle_after = '1h'", None),
        ("default.on_idle = 'term'\ntenant = [{unit = 'a.service', idle_after = '1h'}]", None),
        ("tenant = [{unit = 'a.service', on_idle = 'warn'}]", None),
        ("tenant = [{unit = 'a.service', on_idle = 'term'}]", "tenant[0].on_idle"),
        ("user = [{name = 'a', on_idle = 'term', idle_after = '1h'}]", None),
        (
            "user = [{name = 'a', idle_after = '1h'}, {name = 'b', on_idle = 'term'}]",
            "user[1].on_idle",
        ),
    ],
)
def test_an_idle_action_that_no_section_gives_a_time_is_named(load, text, named):
    message = load(text).ignored()
    assert (message and message.rpartition(": ")[2]) == named
