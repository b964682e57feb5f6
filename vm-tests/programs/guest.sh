#!/bin/sh
# Boots a kernel with gpuprof, Debian's Python and the current directory, and runs ./job.sh there.
# What that leaves in ./out comes back. Usage: guest.sh KERNEL GPUPROF
set -e
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
library=$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))')
mkdir -p "$root/bin" "$root/proc" "$root/sys" "$root/dev" "$root/usr/bin" "$root$library" "$root$PWD"
cp /bin/busybox "$2" "$root/bin/"
cp -L /usr/bin/python3 "$root/usr/bin/"
tar -C "$library" -c --exclude=test --exclude='config-*' . | tar -x -C "$root$library"
for program in "$2" /usr/bin/python3 "$library"/lib-dynload/_ctypes.*; do
    ldd "$program" | grep -o '/[^ ]*' | xargs -I{} cp -L --parents {} "$root"
done
cp -r . "$root$PWD"
cat >"$root/init" <<END
#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin:/usr/bin LC_ALL=C.UTF-8
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
cd $PWD; mkdir out; sh -ex job.sh </dev/null && touch out/passed
tar -cz out | base64 >/dev/ttyS1
poweroff -f
END
chmod +x "$root/init"
(cd "$root" && find . | cpio -o -H newc --quiet) >initrd
qemu-system-x86_64 -cpu max -m 2048 -display none -no-reboot -nic none -serial stdio -serial file:results \
    -kernel "$1" -initrd initrd -append 'console=ttyS0 quiet panic=-1 mitigations=off' </dev/null
base64 -di results | tar -xz
test -e out/passed
