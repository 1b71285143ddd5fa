"""Tables: their logic, and the ways in which spreadsheets save them."""

import pytest

import ortpolicy
from support import CPU, gpu, machine, model, policy, write

CLEAN = "device.arch:prefix,model.arch,deny,prefer,note\ngfx11,llama,,fast,\ngfx117,*,crashes,,OPS-1\n"


def table(content):
    write("rows.csv", content if isinstance(content, bytes) else content.encode())
    return policy("devices: [{id: rows, table: rows.csv}]")


def test_any_deny_row_denies_and_otherwise_the_first_row_applies():
    host = machine(CPU, gpu(0, arch="gfx1170"), gpu(1, arch="gfx1030"), gpu(2, arch="gfx1100"))
    candidates = table(CLEAN).decide(host, model(arch="llama")).candidates
    assert [(each.device, each.rank) for each in candidates] == [
        ("gpu:2", 1),
        ("gpu:1", 2),
        ("cpu", 3),
        ("gpu:0", None),
    ]
    assert (candidates[3].file, candidates[3].line, candidates[3].reason) == (
        "rows.csv",
        3,
        "crashes (OPS-1)",
    )


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n,,,,\n\n"),
        CLEAN.replace("device.arch:prefix,model.arch,deny", "Device.Arch:Prefix,MODEL.ARCH,Deny").replace(
            "gfx", "GFX"
        ),
        "Measured in March,,,,\n\n" + CLEAN,
        "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved):
    assert table(saved).digest == table(CLEAN).digest


@pytest.mark.parametrize(
    ("content", "place", "words"),
    [
        ("device.type,deny\n,why\n", "rows.csv:2:1", "write `*`"),
        ("device.type,deny,avoid\ngpu,a,b\n", "rows.csv:2:1", "fills 2 effects"),
        ("device.typ,deny\ngpu,why\n", "rows.csv:1:1", "`device.type`"),
        ("device.type,deny\ngpu,slow, and wrong\n", "rows.csv:2:10", "in quotes"),
        (
            "model.signature,deny\n2.02717E+15,why\n",
            "rows.csv:2:1",
            "a spreadsheet took the hash for a number",
        ),
        ("device.type,deny\ngpu,FALSE\n", "rows.csv:2:5", "is no reason"),
        ("device.type,deny\ngpu,Größe\n".encode("cp1252"), "rows.csv:2", "CSV UTF-8"),
    ],
)
def test_a_mistake_in_a_table_has_its_place(content, place, words):
    with pytest.raises(ortpolicy.InputError) as caught:
        table(content)
    assert [each.place for each in caught.value.diagnostics] == [place]
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("*,detector,hangs\ndevice.arch:prefix,model.name,deny\ngfx11,*,slow\n", 1),
        ("Known faults\ncpu;slow\ndevice.type;deny\ngpu;slow\n", 2),
        ('gfx11,"hangs,\nat times"\nmodel.name,deny\n', 1),
        ("*,gpo,\nmodel.name,device.type,deny\n", 1),
        ("cpu,slow\n" * 40 + "device.type,deny\n", 1),
    ],
)
def test_a_row_that_was_sorted_above_the_header_is_not_taken_for_a_title(content, line):
    with pytest.raises(ortpolicy.InputError, match="move the header back") as caught:
        table(content)
    assert [each.line for each in caught.value.diagnostics] == [line]


@pytest.mark.parametrize(
    "title", ["Faults", "Faults,,", "Exported,2027-03-01", '"Faults, by ops"', "# Faults, by ops, March"]
)
def test_a_title_is_no_row(title):
    rows = "model.name,device.type,deny\n*,gpu,why\n"
    assert table(f"{title}\n{rows}").digest == table(rows).digest


@pytest.mark.parametrize(
    "second",
    ["model.name,device.arch,deny", "device.arch:prefix,model.name,deny", "Host.Name,Model.Arch,Deny"],
)
def test_a_second_header_with_other_columns_is_a_mistake(second):
    with pytest.raises(ortpolicy.InputError, match=r"a second header.*\s+--> rows\.csv:3:1"):
        table(f"device.arch,model.name,deny\na,b,why\n{second}\nb,a,why\n")


def test_the_same_header_may_repeat_and_a_row_may_look_a_little_like_one():
    rows = "model.name,deny\nmodel.onnx,why\n"
    repeated = table(rows + "Model.Name , DENY,,\nnote,why\n")
    assert repeated.digest == table(rows + "note,why\n").digest != table(rows).digest


@pytest.mark.parametrize("separator", ";\t")
def test_a_size_whose_point_may_group_thousands_is_ambiguous(separator):
    def sized(size, separator=separator):
        return table(f"device.memory:lt,deny\n{size},why\n".replace(",", separator)).digest

    with pytest.raises(ortpolicy.InputError, match=r"(?s)ambiguous.*`20000 MB` or `20 MB`"):
        sized("20.000 MB")
    assert sized("20.000 MB", ",") == sized("20 MB") == sized("0.020 GB") == sized("20.0 MB")


@pytest.mark.parametrize("cell", ["2,000,000", "2.000.000", "2 000 000", "2'000'000"])
def test_a_fact_may_have_its_thousands_grouped(cell):
    assert table(f"model.size:lt;deny\n{cell};why").digest == table("model.size:lt,deny\n2000000,why").digest
