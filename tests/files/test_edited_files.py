"""`motion.csv` and `settings.toml`, as people edit them."""

import numpy as np
import pytest

from napari_mcmr import InputError, Settings
from napari_mcmr.io.formats.motion_table import read_motion, write_motion


@pytest.fixture
def table(head, tmp_path):
    write_motion(tmp_path / "motion.csv", head.motion)
    return tmp_path / "motion.csv"


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").upper(),
        lambda text: "Motion of Monday's scan,,\n\n" + text.replace("\n", "\n,,,,,,\n"),
        lambda text: "".join('"' + line.replace(",", '", "') + '"\n' for line in text.splitlines()),
        lambda text: "\n".join(",".join(line.split(",")[::-1]) + ",note" for line in text.splitlines()),
        lambda text: "\n".join(text.splitlines()[:1] + text.splitlines()[:0:-1]),
    ],
)
def test_a_table_from_a_spreadsheet_reads_the_same(head, table, change):
    table.write_bytes(change(table.read_text()).encode())
    assert read_motion(table, head.scan) == head.motion


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("rotation_deg", "rotaton", "no column named rotation_deg"),
        ("\n2,7,", "\n2,8,", "shots 0 to 7 of slice 2"),
        ("\n2,7,", "\n3,7,", "slice"),
        (",1.00000\n0,1,", ",1.5\n0,1,", "weight of 1.5"),
        (",1.00000\n0,1,", ",n/a\n0,1,", "Line 2 .* 'n/a' for weight"),
    ],
)
def test_a_table_that_does_not_fit_says_why(head, table, old, new, cause):
    table.write_text(table.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_motion(table, head.scan)


def test_a_trackers_table_is_interpolated_at_the_shots(head, table):
    table.write_text("time_s,rotation_deg,shift_read_mm,shift_phase_mm\n0,0,0,0\n50,5,0,-10\n")
    motion = read_motion(table, head.scan)[2]
    assert motion.poses == pytest.approx(np.outer(head.scan.shot_times(2), [0.1, 0, -0.2]), abs=1e-4)


def test_settings_survive_their_file(tmp_path):
    settings = Settings().replace(method="mosaik", flatten=0, strength=2.5, slices=[1, 2], turbo_factor=7)
    (tmp_path / "settings.toml").write_text(settings.to_toml())
    assert Settings.load(tmp_path / "settings.toml") == settings


def test_settings_need_no_sections_and_ignore_letter_case(tmp_path):
    (tmp_path / "settings.toml").write_bytes('\ufeffMethod = "SENSE"\r\nvirtual-coils = 6\r\n'.encode())
    assert Settings.load(tmp_path / "settings.toml") == Settings().replace(method="sense", virtual_coils=6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[image]\nstrenght = 2", "did you mean 'strength'"),
        ("iterations = 0", "iterations cannot be 0"),
        ("strength = nan", "strength cannot be nan"),
        ("method = joint", "line 1"),
        ("format_version = 99", "format version 99"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, cause):
    (tmp_path / "settings.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        Settings.load(tmp_path / "settings.toml")


def test_a_method_brings_its_defaults_but_keeps_the_users_choices():
    assert Settings().replace(method="unrolled").cine.flow == "graft"
    assert Settings().replace(method="unrolled", flow="classical").replace(rounds=2).cine.flow == "classical"
    assert Settings().replace(method="mosaik").filter != Settings().filter
    assert Settings().replace(method="mosaik").replace(method="joint") == Settings()
    assert Settings().replace(flatten=1).replace(method="mosaik").filter.flatten == 1
