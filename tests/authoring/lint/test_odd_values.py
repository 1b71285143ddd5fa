"""Values that look like slips, and the look-alikes that are none."""

import pytest

from lint_support import denies, findings, messages, rows


@pytest.mark.parametrize(
    ("when", "help"),
    [
        ("{device.vendor: nvidai}", "did you mean `nvidia`?"),
        ("{device.vendor: AuthenticAMD}", "did you mean `amd`?"),
        ("{device.vendor: 'nvidia, amd'}", "a list in brackets"),
        ("{device.vendor: \u201camd\u201d}", "U+201C"),
        ("{host.arch: amd64}", "did you mean `x86_64`?"),
        ("{host.name: edge-*}", "`glob`"),
        ("{host.cpu_flags: {not: avx512vnni}}", "did you mean `avx512_vnni`?"),
        ("{model.precision: float32}", "did you mean `fp32`?"),
        ("{model.name: encoder.onnx}", "without `.onnx`"),
        ("{model.name: Xenova/minilm}", "`minilm`"),
        ("{model.precision: quantized}", "did you mean `int8`?"),
        ("{device.driver: 570}", "`{prefix: 570}`"),
        ("{device.driver: 570.124}", "`{prefix: 570.124}`"),
        ("{host.ort_version: 1.24}", "`{prefix: 1.24}`"),
        ("{device.memory: {lt: 4096}}", "4096 bytes"),
        ("{model.size: {lt: 500}}", "500 bytes"),
    ],
)
def test_a_value_that_looks_like_a_slip(when, help):
    (found,) = findings(denies(when))
    assert (found.code, found.diagnostic.line) == ("odd-value", 4)
    assert help in found.diagnostic.help


def test_slips_in_cells_and_switches_are_found_and_look_alikes_are_not():
    rules = "devices: [{id: t, table: t.csv}, {id: a, when: {ep.name: cuda}, deny: no}]\n"
    rules += "options: [{id: b, config: {k: on}}]"
    found = findings(rules, "device.name,avoid\nRadeon,why\n\u2018EPYC\u2019,why\nAMD\u00a0EPYC,why\n")
    assert [(each.code, each.diagnostic.place) for each in found] == [
        ("odd-value", "site.yaml:3:71"),
        ("odd-value", "site.yaml:4:31"),
        ("odd-value", "t.csv:3:1"),
    ]
    sound = (
        "{device.vendor: acme}",
        "{model.precision: int3}",
        "{device.driver: [581.60, 570.124.06]}",
        "{device.name: 'A, B'}",
        "{model.size: {lt: 4KiB}}",
    )
    assert messages(denies(*sound, "{host.name: {glob: edge-*}}", "{host.arch: riscv64}")) == []


@pytest.mark.parametrize(
    ("fact", "typed", "meant"),
    [
        ("device.vendor_id", "8086", "`0x8086`"),
        ("device.vendor_id", "1002", "`0x1002`"),
        ("device.product_id", "2684", "`0x2684`"),
        ("device.product_id", "0046", "`0x0046`"),
        ("device.vendor_id", "0x8086", None),
        ("device.vendor_id", "4318", None),  # NVIDIA, as an inventory's JSON has it
        ("device.product_id", "0x1f96", None),  # 8086
        ("device.product_id", "25760", None),
    ],
)
def test_an_id_that_lacks_its_0x(fact, typed, meant):
    found = findings(denies(f"{{{fact}: [0x1, {typed}]}}"))
    found += findings("devices: [{id: t, table: t.csv}]", f"{fact},deny\n0x1,why\n{typed},why\n")
    assert [(each.code, each.diagnostic.line) for each in found] == [
        ("odd-value", 4),
        ("odd-value", 3),
    ] * bool(meant)
    assert all(meant in each.diagnostic.help for each in found)


def test_slips_are_found_in_every_kind_of_condition_and_setting():
    rules = """
    disable: [{id: builtin.too-small, when: {device.vendor_id: 8086}}]
    options:
      - {id: a, with_devices: {device.vendor: nvidai}}
      - {id: b, run_options: {k: on}}
      - {id: c, table: t.csv}
    """
    found = findings(rules, "model.name,config.k\nm,yes\n")
    assert [(each.code, each.diagnostic.file, each.diagnostic.line) for each in found] == [
        *(("odd-value", "site.yaml", line) for line in (3, 5, 6)),
        ("odd-value", "t.csv", 2),
    ]


@pytest.mark.parametrize(
    ("beside", "lacking"),
    [
        ("device.type: npu", "`device.vendor` or `host.os`"),
        ("device.vendor: intel", "`host.os`"),
        ("host.os: windows, ep.name: dml", "`device.vendor`"),
        ("device.vendor_id: 0x8086, host.os: windows", None),
        ("ep.name: cuda, host.os: linux", None),
        ("ep.name: dml, device.vendor: amd", None),
    ],
)
def test_a_driver_comparison_needs_a_vendor_and_an_os(beside, lacking):
    expected = [f"unscoped-driver: `device.driver` is compared with no test of {lacking}"] * bool(lacking)
    assert messages(denies(f"{{device.driver: {{lt: 32}}, {beside}}}")) == expected


def test_each_alternative_and_each_row_needs_them_too():
    either = "{host.os: linux, any: [{device.vendor: amd}, {device.driver: {lt: 5}}]}"
    assert [each.diagnostic.place for each in findings(denies(either))] == ["site.yaml:4:75"]
    table = "device.vendor,device.driver:lt,deny\namd,5,old\nintel,*,all\n*,4,old\n"
    assert rows("devices: [{id: t, when: {host.os: linux}, table: t.csv}]", table) == [
        ("t.csv:4:1", "`device.driver` is compared with no test of `device.vendor`")
    ]
