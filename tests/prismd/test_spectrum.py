import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import prismd
from prismd.formats.spectrum import as_spectrum

NM, VALUE = [400.5, 500.0, 600.0, 1000.0], [0.05, 0.125, 0.3, 0.5]


def table(template, title="", nm=NM, value=VALUE):
    return title + "".join(template.format(*row) + "\n" for row in zip(nm, value, strict=True))


def read(folder, text):
    (folder / "target.csv").write_bytes(text.encode())
    return prismd.read_spectrum(folder / "target.csv")


@pytest.mark.parametrize(
    "text",
    [
        table("{},{}"),
        table("{}, {}", "wavelength, value\n"),
        table("{}\t{}\r", "\ufeffField day 3\n\nnm\treflectance\n"),
        table("  {}   {}  "),
        table("{};{};;\n;;;").replace(".", ","),
        table("{} {}").replace(".", ","),
        table('"{}"|"{}"').replace(".", ",").replace("|", ","),
        table("{},{}", nm=np.divide(NM, 1000)),
        table("{},{}", nm=NM[::-1], value=VALUE[::-1]),
        table("{},{}", "nm,Reflectance (%)\n", value=np.multiply(VALUE, 100)),
        table("{},{}", value=np.multiply(VALUE, 100)),
        table("{},{}%", value=np.multiply(VALUE, 100)),
        table("7,{},{},plot 3 of 4", ",wavelength,reflectance,note\n"),
        table("{} nm\t\t{}", "Integration time\t\t17\n") + "Mean\t\t0.24\n",
        table("{};{}").replace("1000.0", "1\u202f000").replace(".", ","),
        table("{},{}") + "600,0.3\n700,nan\n800,\nMeasured at noon\n",
    ],
)
def test_a_spectrum_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    spectrum = read(tmp_path, text)
    assert spectrum.wavelength_nm == pytest.approx(NM)
    assert spectrum.value == pytest.approx(VALUE)


def test_a_spreadsheet_may_have_a_spectrum_in_a_row(tmp_path):
    nm, value = np.arange(400, 520, 10), np.linspace(0.1, 0.2, 12)
    rows = ["sample", *nm], ["lid", *value]
    spectrum = read(tmp_path, "\n".join(",".join(map(str, row)) for row in rows))
    assert np.array_equal([spectrum.wavelength_nm, spectrum.value], [nm, value])


def test_one_column_is_a_value_for_each_band(tmp_path):
    spectrum = read(tmp_path, "reflectance\n0.2\n0.1\n0.3\n")
    assert (spectrum.wavelength_nm, list(spectrum.value)) == (None, [0.2, 0.1, 0.3])


@pytest.mark.parametrize("cell", ["4O0", "about 400", "#REF!", "~400", "inf", "400,7"])
def test_a_damaged_first_wavelength_is_not_taken_for_a_title(tmp_path, cell):
    with pytest.raises(prismd.InputError, match="line 2: expected 2 numbers"):
        read(tmp_path, table("{},{}", "nm,value\n", nm=[cell, *NM[1:]]))


@pytest.mark.parametrize("target", [{"a": 1}, [1j, 2j], [[1], [1, 2]], np.ones((2, 2, 2))])
def test_an_odd_array_is_no_target(target):
    with pytest.raises(prismd.InputError, match="for each band"):
        as_spectrum(target, "target")


def test_band_numbers_are_not_wavelengths(tmp_path):
    spectrum = read(tmp_path, "band,value\n0,700\n1,900\n2,800\n")
    assert spectrum.wavelength_nm is None
    assert list(spectrum.value) == [700, 900, 800]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("400\n500\n", "without values"),
        ("1\t1,200.5\t7\n2\t1,300.5\t8", "plain number"),
        ("400,0.1\n500,O.2\n600,0.3\n", "line 2"),
        ("0,1\n1,1\n3,1\n", "band 2"),
    ],
)
def test_an_unclear_spectrum_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(prismd.InputError, match=cause):
        read(tmp_path, text)


@given(st.text('0123456789.,;e-% \t\n"\0na', max_size=60))
def test_any_text_gives_a_finite_spectrum_or_a_refusal(tmp_path, text):
    try:
        spectrum = read(tmp_path, text)
    except prismd.InputError:
        return
    assert np.isfinite(spectrum.value).all()


def test_each_column_has_its_own_unit(tmp_path):
    title = "Wave;Sample;Reflectance\n[nm];[counts];[%]\n\n"
    (path := tmp_path / "a.txt").write_text(table("{0};50;{1}", title, value=[1, 1, 1, 2]))
    assert list(prismd.read_spectrum(f"{path}#Reflectance").value) == [0.01, 0.01, 0.01, 0.02]
    assert list(prismd.read_spectrum(f"{path}#1").value) == [50] * 4


def block(title, value=VALUE, units="NANOMETERS\n##YUNITS= Reflectance (%)", nm=NM):
    heading = f"##TITLE= {title}\n##XUNITS= {units}\n##XYPOINTS= (XY..XY)\n"
    return table("{}, {}", heading, nm, value) + "##END=\n"


@pytest.mark.parametrize(
    "text",
    [
        "##TITLE= all\n"
        + block("DARK")
        + block("lid", np.multiply(VALUE, 100))
        + block("REFERENCE"),
        block("lid", VALUE, "1/CM\n##YUNITS= REFLECTANCE", np.divide(1e7, NM)),
        table("{},{}", "Wavenumber (cm-1),R\n", np.divide(1e7, NM)),
    ],
)
def test_jcamp_blocks_stay_apart_and_wavenumbers_become_nanometres(tmp_path, text):
    spectrum = read(tmp_path, text)
    assert spectrum.wavelength_nm == pytest.approx(NM)
    assert spectrum.value == pytest.approx(VALUE)


def test_jcamp_rows_of_evenly_spaced_values_are_read_unless_compressed(tmp_path):
    heading = "##TITLE=a\n##FIRSTX=400\n##LASTX=430\n##YFACTOR=0.01\n##XYDATA=(X++(Y..Y))\n"
    spectrum = read(tmp_path, heading + "400 10+20 $$ a remark\n420 30 40\n##END=")
    assert list(spectrum.wavelength_nm) == [400, 410, 420, 430]
    assert spectrum.value == pytest.approx([0.1, 0.2, 0.3, 0.4])
    refused = {
        "compressed": heading + "400A0J0T",
        "absorbance": block("a", units="NANOMETERS\n##YUNITS= ABSORBANCE"),
        "2 spectra": block("lid") + block("soil"),
    }
    for cause, text in refused.items():
        with pytest.raises(prismd.InputError, match=cause):
            read(tmp_path, text)


@pytest.mark.parametrize("samples", [2, 30])
@pytest.mark.parametrize(
    ("corner", "form"), [("id", "{}"), ("", "{}"), ("id", "X{}"), ("id", "{}.0")]
)
def test_a_numeric_id_beside_spectra_in_rows_is_no_wavelength(tmp_path, samples, corner, form):
    nm, value = np.arange(400, 520, 10), np.linspace(0.1, 0.2, 12)
    rows = [
        [corner, *map(form.format, nm)],
        *([401 + n, *(value + n / 99)] for n in range(samples)),
    ]
    (path := tmp_path / "a.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    spectrum = prismd.read_spectrum(f"{path}#2")
    assert np.array_equal([spectrum.wavelength_nm, spectrum.value], [nm, value + 1 / 99])


def test_numbered_samples_in_columns_stay_in_columns(tmp_path):
    title = "wavelength," + ",".join(map(str, range(401, 413))) + "\n"
    text = table("{0}" + ",{1}" * 12, title, range(500, 520), [0.25] * 20)
    (tmp_path / "a.csv").write_text(text)
    assert list(prismd.read_spectrum(tmp_path / "a.csv#405").wavelength_nm) == [*range(500, 520)]


@pytest.mark.parametrize("cell", ["0.5,", "0.5\n"])
def test_a_table_too_wide_or_long_for_a_spectrum_is_refused(tmp_path, cell):
    with pytest.raises(prismd.InputError, match="200,000 rows of at most 1 MB"):
        read(tmp_path, cell * 300_000)
