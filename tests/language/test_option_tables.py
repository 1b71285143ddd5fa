"""Tables in `options` rules: a row says what a rule with the same keys would say."""

import pytest

import ortpolicy
from ortpolicy.engine.policy import ruleset_of
from support import policy, write


def rule(content):
    write("rows.csv", content.encode())
    (found,) = ruleset_of(policy("options: [{id: rows, table: rows.csv}]")).options
    return found


def values(settings):
    return [(each.key, each.value) for each in settings]


@pytest.mark.parametrize(
    ("header", "cells", "keys"),
    [
        ("Session.Intra_Op_Num_Threads", "4", "session: {intra_op_num_threads: 4}"),
        ("session.enable_mem_pattern", "FALSE", "session: {enable_mem_pattern: false}"),
        ("session.free_dimensions.Batch.0", "1", "session: {free_dimensions: {Batch.0: 1}}"),
        ("session.disabled_optimizers", '"[A, B]"', "session: {disabled_optimizers: [A, B]}"),
        ("session.custom_ops_libraries", "ops.so", "session: {custom_ops_libraries: [ops.so]}"),
        ("config.session.force_spinning_stop", "1", "config: {session.force_spinning_stop: 1}"),
        (
            "provider_options.load_config.CPU.HINT",
            "f32",
            "provider_options: {load_config: {CPU: {HINT: f32}}}",
        ),
        ("provider_options.a,provider_options.A", "TRUE,1.20", "provider_options: {a: true, A: 1.20}"),
        ("env.Path,hints.x.y", "${cache_dir},null", "env: {Path: '${cache_dir}'}, hints: {x.y: null}"),
        ("env.A,env.B", "'true',\"0,1\"", "env: {A: 'true', B: '0,1'}"),
        ("provider_options.gpu_mem_limit", "2\xa0147\xa0483", "provider_options: {gpu_mem_limit: 2147483}"),
        ("provider_options.gpu_mem_limit", '"2,147,483"', "provider_options: {gpu_mem_limit: 2147483}"),
        ("config.ep.ours.devices", '"1,0"', "config: {ep.ours.devices: '1,0'}"),
        ("env.A,session.logid", "11.0,1.0", "env: {A: 11.0}, session: {logid: 1.0}"),
        ("guard.compare,guard.tolerance", "2,0.1", "guard: {compare: 2, tolerance: 0.1}"),
        ("probe,compile,with_providers", "true,,cuda", "probe: true, with_providers: [cuda]"),
    ],
)
def test_a_row_sets_what_a_rule_would(header, cells, keys):
    (row,) = rule(f"model.name,{header}\nm,{cells}\n").row_settings
    (written,) = ruleset_of(policy(f"options: [{{id: a, {keys}}}]")).options
    assert values(row) == values(written.settings) != []


CLEAN = """host.cpus,session.intra_op_num_threads,guard.tolerance,config.session.force_spinning_stop,\
provider_options.powerPreference,provider_options.load_config.CPU.NUM_STREAMS,env.OMP_WAIT_POLICY
8,4,0.05,1,low-power,2,passive
"""
HEADER, ROW = CLEAN.splitlines()


@pytest.mark.parametrize(
    "saved",
    [
        f"{HEADER.upper()}\n{ROW}",
        f"{HEADER.title()}\n{ROW}",
        f"{HEADER}\n8.0,4.0,0.05,1.0,low-power,2.0,passive",
        f'{HEADER}\n8,4,"0,05",1,low-power,2,passive',
        f"{HEADER.replace(',', ';')}\n8,0;4,00;0,05;1,0;low-power;2,0;passive",
    ],
)
def test_a_table_that_a_spreadsheet_or_pandas_saved_reads_as_the_clean_one(saved):
    assert rule(saved) == rule(CLEAN)


def test_a_blank_cell_sets_nothing_and_each_setting_knows_its_line():
    found = rule("caller.package,device.ordinal,backend,env.A\napp,0,*,1\n*,1,*,\n*,*,hip,1\n")
    assert [column.fact for column in found.table.columns] == ["backend", "caller.package", "device.ordinal"]
    assert (found.effect, found.table.effects) == ("options", ("options",) * 3)
    assert [[each.line for each in row] for row in found.row_settings] == [[2], [], [4]]


@pytest.mark.parametrize(
    ("content", "place", "words"),
    [
        ("model.name,session.intra_op_threads\nm,1", "1:12", "`session.intra_op_num_threads`"),
        ("model.name,session.intra_op_num_threads\nm,many", "2:3", "a whole number"),
        ("model.name,min_node_share\nm,2", "2:3", "a share from 0 to 1"),
        ("model.name,env.A\nm,*", "2:3", "leave the cell blank"),
        ("model.name,env.A\nm,${cachedir}", "2:3", "`cache_dir`"),
        ("model.name,hints.a\nm,[1", "2:3", "invalid YAML"),
        ("model.name,config\nm,1", "1:12", "`config.KEY`"),
        ("model.name,env.A,env. A\nm,1,2", "1:18", "given twice"),
        ("model.name,guard,guard.compare\nm,true,2", "1:1", "sets a part of"),
        ("model.name,HINTS.BATCH\nm,1", "1:12", "the case of the column"),
        ("model.name,PROVIDER_OPTIONS.OURS\nm,1", "1:12", "the case of the column"),
        ("model.name;session.intra_op_num_threads\nm;4,5", "2:3", "a whole number"),
        ("model.name;probe.timeout\nm;1,000", "2:3", "a spreadsheet has formatted"),
        ('model.name,provider_options.limit\nm,"2,000,000"', "2:3", "a spreadsheet has formatted"),
        ("model.name,provider_options.limit\nm,2.14748E+09", "2:3", "a spreadsheet has formatted"),
        ("model.name,provider_options.limit\nm,2 000", "2:3", "a spreadsheet has formatted"),
        ("model.name;provider_options.ratio\nm;0,25", "2:3", "a spreadsheet has formatted"),
        ("model.name;provider_options.limit\nm;20.000 MB", "2:3", "ambiguous"),
        ("model.name,env.A\nm\x1b[0m,1", "2:1", "control character"),
        ("m,1\nmodel.name,env.A", "1:1", "above the header"),
        ("model.name,deny\nm,why", "1:12", "cannot `deny`"),
        ("model.name,note\nm,why", "1:1", "no effect column"),
    ],
)
def test_a_mistake_has_its_place(content, place, words):
    with pytest.raises(ortpolicy.InputError) as caught:
        rule(content)
    assert [each.place for each in caught.value.diagnostics] == [f"rows.csv:{place}"]
    assert words in str(caught.value)


def test_a_rule_has_a_table_or_keys():
    write("rows.csv", "model.name,env.A\nm,1")
    with pytest.raises(ortpolicy.InputError, match="both `table` and `compile`"):
        policy("options: [{id: a, compile: true, table: rows.csv}]")
