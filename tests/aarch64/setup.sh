#!/bin/sh
# Make FOLDER/bin/python an aarch64 Python with prismd and its test tools, run by qemu-user.
# Needs Debian's qemu-user and mmdebstrap, and a pip. Nothing outside FOLDER is changed.
set -eu
mkdir -p "$1/bin"
folder=$(realpath "$1")

[ -d "$folder/root" ] || mmdebstrap --quiet --variant=extract --architectures=arm64 \
    --include=python3.11,libpython3.11,libstdc++6 bookworm "$folder/root"

# qemu looks here first. ONNX Runtime crashes on the description of another kind of processor.
mkdir -p "$folder/root/proc"
for core in $(seq 0 $(($(nproc --all) - 1))); do
    printf '%s\n' "processor : $core" "Features : fp asimd crc32 cpuid" "CPU implementer : 0x41" \
        "CPU architecture: 8" "CPU variant : 0x0" "CPU part : 0xd08" "CPU revision : 3" ""
done > "$folder/root/proc/cpuinfo"

# Python takes this script for itself, so the processes that it starts are emulated too.
cat > "$folder/bin/python" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -cpu cortex-a72 -L "$folder/root" -0 "$folder/bin/python" \\
    "$folder/root/usr/bin/python3.11" "\$@"
SCRIPT
chmod +x "$folder/bin/python"
echo "home = $folder/root/usr/bin" > "$folder/pyvenv.cfg"

# The host's pip does the work, since it is many times faster. Bookworm has glibc 2.36.
"${PYTHON:-python3}" -m pip install --quiet --upgrade --no-warn-conflicts \
    --only-binary :all: --python-version 3.11 \
    --platform manylinux2014_aarch64 $(seq -f '--platform manylinux_2_%g_aarch64' 17 36) \
    --target "$folder/lib/python3.11/site-packages" \
    '.[cpu]' hypothesis onnx polanalyser pytest pytest-timeout spectral
# The tests run the checkout, and need only the metadata of that copy.
rm -r "$folder/lib/python3.11/site-packages/prismd"
echo "$PWD" > "$folder/lib/python3.11/site-packages/prismd.pth"
