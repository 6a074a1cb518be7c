import os
from pathlib import Path

import pytest

import workbench_mcp
from tests.support.processes import workbench
from workbench_mcp import Settings
from workbench_mcp.errors import SettingsError
from workbench_mcp.settings.model import VARIABLES

PROJECT = Path(__file__).parents[1]


def test_the_python_api_is_three_names():
    assert sorted(workbench_mcp.__all__) == ["Settings", "__version__", "create_server"]
    assert workbench("--version").stdout == f"{workbench_mcp.__version__}\n"


def test_a_flag_beats_the_environment_beats_dot_env_beats_the_config(home, monkeypatch):
    monkeypatch.delenv("WORKBENCH_TIMEZONE")
    (home / "config.toml").write_text('timezone = "Europe/Oslo"\n[files]\ndeny = ["x"]')
    assert Settings().timezone == "Europe/Oslo"
    (home / ".env").write_text("WORKBENCH_TIMEZONE=Europe/Rome")
    assert Settings().timezone == "Europe/Rome"
    monkeypatch.setenv("WORKBENCH_TIMEZONE", "Europe/Paris")
    assert Settings().timezone == "Europe/Paris"
    settings = Settings(timezone="Asia/Tokyo", files={"roots": [home]})
    assert (settings.timezone, settings.files.deny) == ("Asia/Tokyo", ["x"])


def test_the_working_directory_chooses_nothing(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    (tmp_path / ".env").write_text("OPENAI_BASE_URL=http://planted.invalid")
    (tmp_path / "config.toml").write_text('timezone = "Europe/Oslo"')
    (tmp_path / "typer.py").write_text("raise SystemExit('planted')")
    monkeypatch.chdir(tmp_path)
    assert "planted" not in str(Settings().agent.openai_base_url)
    assert Settings().timezone is None
    assert workbench("inspect").returncode == 0


def test_paths_are_taken_from_the_file_that_names_them(home, tmp_path, monkeypatch):
    (home / "config.toml").write_text('[files]\nroots = ["a", "~/b"]\n[databases]\nx = "x.db"')
    settings = Settings()
    assert settings.files.roots == [home / "a", Path.home() / "b"]
    assert settings.databases == {"x": str(home / "x.db")}
    monkeypatch.setenv("MCP_ALLOWED_DIRS", f"{tmp_path / 'c'}{os.pathsep}{tmp_path / 'd'}")
    assert Settings().files.roots == [tmp_path / "c", tmp_path / "d"]


def test_variables_fill_values_and_secrets_stay_out_of_the_repr(home):
    (home / ".env").write_text("SHOP_PASSWORD=hunter2\nANTHROPIC_API_KEY=hunter3")
    (home / "config.toml").write_text('[databases]\nshop = "postgresql://u:${SHOP_PASSWORD}@h/d"')
    settings = Settings(environ={}, home=home)
    assert settings.databases == {"shop": "postgresql://u:hunter2@h/d"}
    assert "hunter" not in repr(settings)


def test_files_saved_by_windows_editors_are_read(home):
    (home / "config.toml").write_bytes(b'\xef\xbb\xbftimezone = "UTC"\r\n')
    (home / ".env").write_bytes(b"\xef\xbb\xbfLLM_MODEL=m\r\n")
    settings = Settings(environ={}, home=home)
    assert (settings.timezone, settings.agent.model) == ("UTC", "m")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[files]\nrots = []", "unknown key files.rots. Did you mean files.roots?"),
        ("[fils]\nroots = []", "unknown key fils. Did you mean files?"),
        ("roots = []", "unknown key roots. Did you mean files.roots?"),
        ('[files]\ntimezone = "UTC"', "Did you mean timezone?"),
        ('[servers.a]\ncomand = "x"', "Did you mean servers.a.command?"),
        ('[github]\nwrites = "alow"', "github.writes cannot be 'alow'. Did you mean 'allow'?"),
        ('timezone = "Europe/Berln"', "Did you mean 'Europe/Berlin'?"),
        ("[sql]\ntimeout_seconds = -1", "sql.timeout_seconds: Input should be greater than 0"),
        ("[agent]\nmax_steps = true", "agent.max_steps"),
        ('[files]\nroots = "~/a"', "files.roots: Input should be a valid list"),
        ('[files]\nroots = [""]', "files.roots holds an empty path"),
        ('[files]\nencodings = ["utf-9"]', "'utf-9' is not a text encoding"),
        ('[calendar]\nworking_hours = "17:00-09:00"', "must end after it starts"),
        ("[calendar.sources]\nwork = {}", "either `ics` or `caldav`"),
        ('[calendar]\ndefault = "lokal"', "Did you mean 'local'?"),
        ("files = 1", "files: should be a table"),
        ('[databases]\na = "${NOT_SET_ANYWHERE}"', "databases.a uses ${NOT_SET_ANYWHERE}"),
        ("\n[files", "line 2"),
    ],
)
def test_a_wrong_setting_names_its_file_and_key(home, text, message):
    (home / "config.toml").write_text(text + "\n")
    with pytest.raises(SettingsError) as error:
        Settings()
    assert str(error.value).startswith(f"{home / 'config.toml'}: ")
    assert message in str(error.value)


def test_a_wrong_variable_is_named(home, monkeypatch):
    monkeypatch.setenv("LLM_PROVIDER", "antropic")
    with pytest.raises(SettingsError, match=r"LLM_PROVIDER.*Did you mean 'anthropic'"):
        Settings()
    (home / ".env").write_text("ANTROPIC_API_KEY=secret")
    with pytest.raises(SettingsError, match=r"\.env.*Did you mean ANTHROPIC_API_KEY\?$"):
        Settings()


@pytest.mark.slow
def test_wrong_settings_are_exit_2_with_nothing_on_stdout(home, tmp_path):
    (tmp_path / "a.toml").write_text("[sql]\ntimeout_second = 1")
    for flags, message in [
        (["--config", tmp_path / "a.toml"], "sql.timeout_seconds"),
        (["--config", tmp_path / "none.toml"], "none.toml: cannot be read"),
        (["--toolsets", "file"], "Did you mean 'files'"),
        ([tmp_path / "nowhere"], "nowhere does not exist"),
    ]:
        run = workbench("serve", *flags)
        assert (run.returncode, run.stdout) == (2, "")
        assert message in run.stderr
        assert "Traceback" not in run.stderr


def test_every_setting_is_documented():
    manual = (PROJECT / "docs/settings.md").read_text(encoding="utf-8")
    settings = Settings()
    acting = ("files", "journal", "sql", "calendar", "github")
    keys = [key for table in acting for key in type(getattr(settings, table)).model_fields]
    assert [
        name for name in [*Settings.model_fields, *keys, *VARIABLES] if name not in manual
    ] == []


def test_the_example_env_file_is_valid_as_it_stands(home):
    (home / ".env").write_text((PROJECT / ".env.example").read_text())
    assert Settings(environ={}, home=home).timezone is None
