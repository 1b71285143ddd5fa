#!/usr/bin/env bash
# Runs the tests on Windows Python and the DirectML wheel of ONNX Runtime, under Wine on x86-64 Linux.
#
#   scripts/windows_tests.sh                      what CI runs
#   scripts/windows_tests.sh tests -n 3           all but the slow tests, or any other arguments of pytest
#
# It needs micromamba, uv, and Debian's wine, wine64 and gcc-mingw-w64-x86-64-win32.
# What it installs stays in build/windows, or in $WINDOWS_HOME, for the next time.
set -euo pipefail
cd "$(dirname "$0")/.."
for tool in micromamba uv wine x86_64-w64-mingw32-gcc; do
  [ -n "$(command -v $tool)" ] || { echo "error: \`$tool\` is not installed; see the top of $0" >&2; exit 2; }
done

home=${WINDOWS_HOME:-$PWD/build/windows}
python=$home/python
as_windows() { echo "Z:${1//\//\\}"; }
dll() { x86_64-w64-mingw32-gcc -shared -static -o "$@"; }

export WINEPREFIX=$home/wine WINEDEBUG=-all ORT_DISABLE_TELEMETRY=1
WINEPATH="$(as_windows "$python");$(as_windows "$python/Library/bin")"
TEST_DLLS=$(as_windows "$home")
# Wine's own C runtime lacks functions that the wheels call.
WINEDLLOVERRIDES='ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_1,dxgi=n,b'
# These would open windows, and Explorer would also keep the pipes of the process that started it.
WINEDLLOVERRIDES+=';mscoree,mshtml,winedbg.exe,explorer.exe=d'
export WINEPATH TEST_DLLS WINEDLLOVERRIDES
unset PYTHONDONTWRITEBYTECODE PYTHONPATH

mkdir -p "$home"
trap 'wineserver --kill || true' EXIT # This ends only what runs in $WINEPREFIX.
if [ ! -e "$home/ready" ]; then
  rm -rf "$python" "$WINEPREFIX"
  micromamba create --quiet --yes --prefix "$python" --platform win-64 --channel conda-forge python=3.11
  rm -rf "$python/lib" # Wine ignores case, so pip's folder would hide `Lib`.
  # Wheels that are built from Rust ask for this library, which Wine 8 lacks.
  dll "$python/bcryptprimitives.dll" -x c - -ladvapi32 <<'C'
unsigned char SystemFunction036(void *, unsigned long);
int ProcessPrng(void *bytes, unsigned long long size) { return SystemFunction036(bytes, size); }
C
  # Without a display, Wine's DXGI fails, and ONNX Runtime says so on stderr. This one has no adapters.
  dll "$python/dxgi.dll" -x c - <<'C'
static int not_found(void) { return 0x887A0002; }
static void *methods[32] = {[0 ... 31] = not_found}, *factory = methods;
int CreateDXGIFactory(void *type, void **made) { *made = &factory; return 0; }
int CreateDXGIFactory1(void *type, void **made) { return CreateDXGIFactory(type, made); }
int CreateDXGIFactory2(int flags, void *type, void **made) { return CreateDXGIFactory(type, made); }
C
  wine winecfg -v win10
  touch "$home/ready"
fi
dll "$home/standin.dll" tests/standin/standin.c
dll "$home/custom_op.dll" tests/ort/custom_op.c
if [ -z "${WHEEL:-}" ]; then
  rm -rf "$home/dist"
  uv build --quiet --out-dir "$home/dist"
  WHEEL=$(echo "$home"/dist/*.whl)
fi
uv pip install --quiet --python-version 3.11 --python-platform x86_64-pc-windows-msvc \
  --target "$python/Lib/site-packages" --reinstall-package ortpolicy "$WHEEL[directml,test]"

# A process starts several times as slowly here, so CI runs the tests that depend most on the system.
[ $# != 0 ] || set -- -q -n 3 tests/{building,cli,discovery,models,programs,sessions,storage,trials} \
  tests/audit/test_{pruning,publisher,writer}.py tests/rules/test_amdgpu.py tests/tuning/test_bench.py
# The real model would be downloaded a second time, and DuckDB needs the mount manager, which is off below.
set -- -k 'not minilm and not duckdb' "$@"
wineserver --kill || true
WINEDLLOVERRIDES+=';mountmgr.sys=d' # Every `stat` would ask it, and take three times as long.
wineserver --persistent
wine cmd /c exit # Wine's services start here, so that they do not hold the pipe below.
# Under Wine, Python cannot write to a file that it is handed as its output.
: | wine "$python/python.exe" -m pytest -o cache_dir="$(as_windows "$home/cache")" "$@" 2>&1 | cat
