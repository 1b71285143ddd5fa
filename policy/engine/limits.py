"""These limits on input are all far above real use. The manual states them."""

DOCUMENT_BYTES = 4 * 2**20
TABLE_BYTES = 256 * 2**20
TABLE_ROWS = 2_000_000
NESTING = 64
YAML_VALUES = 200_000  # They are counted with aliases expanded.
RULE_FILES = 1_000
INCLUDE_DEPTH = 32
CANDIDATES = 20_000
DIAGNOSTICS = 100
AUDIT_RECORD_BYTES = 2**20
AUDIT_INPUT_BYTES = 2**30
VARIANTS = 1_000
MODEL_FILES = 100_000  # One ONNX file may have this many external files.
GRAPH_FIELDS = 20_000_000  # This many protobuf fields are read in one ONNX file. Tensors are skipped.
GRAPH_TEXT = 2**16  # A name, a path or a compatibility string may have this many bytes.
GRAPH_NAMES = 10_000  # One ONNX file may have this many different operators, or metadata entries.
