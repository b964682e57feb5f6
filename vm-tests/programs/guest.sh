#!/bin/sh
# Boots a kernel with gpuprof, Debian's Python and the current directory, and runs ./job.sh there. What that leaves in
# ./out comes back, and the console is in ./console. Usage: guest.sh KERNEL GPUPROF [AARCH64_ROOT]
set -e
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
if [ -n "$3" ]; then
    cp -a "$3/." "$root"
    qemu='qemu-system-aarch64 -machine virt -cpu max,pauth-impdef=on,sve=off' console=ttyAMA0
else
    library=$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))')
    mkdir -p "$root/bin" "$root/usr/bin" "$root$library"
    cp /bin/busybox "$root/bin/"
    cp -L /usr/bin/python3 "$root/usr/bin/"
    tar -C "$library" -c --exclude=test --exclude='config-*' . | tar -x -C "$root$library"
    for program in "$2" /usr/bin/python3 "$library"/lib-dynload/_ctypes.*; do
        ldd "$program" | grep -o '/[^ ]*' | xargs -I{} cp -L --parents {} "$root"
    done
    qemu='qemu-system-x86_64 -cpu max' console=ttyS0
fi
mkdir -p "$root/proc" "$root/sys" "$root/dev" "$root$PWD"
cp "$2" "$root/bin/gpuprof"
cp -r . "$root$PWD"
cat >"$root/init" <<END
#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin:/usr/bin LC_ALL=C.UTF-8
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
cd $PWD; mkdir out; sh -ex job.sh </dev/null && touch out/passed
dmesg -n 1; echo; tar -cz out | base64 | sed 's/^/out:/'; sleep 1
poweroff -f
END
chmod +x "$root/init"
(cd "$root" && find . | cpio -o -H newc --quiet) >initrd
$qemu -m 2048 -display none -no-reboot -nic none -serial file:console -kernel "$1" -initrd initrd \
    -append "console=$console quiet panic=-1 mitigations=off"
grep -av ^out: console
sed -n 's/^out://p' console | base64 -di | tar -xz
test -e out/passed
