#!/bin/sh
# Boots a kernel on this machine's own files, read-only, and runs a command there as root.
# Usage: shared_guest.sh KERNEL COMMAND. The kernel has 9p built in, or in modules/ beside it.
set -e
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/root/host" "$work/root/modules"
cp /bin/busybox "$work/root/"
cp "$(dirname "$1")"/modules/*.ko "$work/root/modules/" 2>/dev/null || true
printf '%s\n' "cd '$PWD'; export PATH='$PATH' HOME='$HOME'" "($2) </dev/null && echo the guest passed" \
    'sleep 1; exec busybox poweroff -f' >"$work/root/job"
cat >"$work/root/init" <<'END'
#!/busybox sh
for module in /modules/*.ko; do /busybox insmod $module; done
mount='/busybox mount -t'
$mount 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
$mount proc proc /host/proc; $mount sysfs sys /host/sys; $mount cgroup2 cgroup /host/sys/fs/cgroup
$mount devtmpfs dev /host/dev; /busybox mkdir /host/dev/pts /host/dev/shm; $mount devpts pts /host/dev/pts
for directory in tmp run dev/shm; do $mount tmpfs tmpfs /host/$directory; done
/busybox ln -s /proc/self/fd /proc/self/fd/0 /host/dev/; /busybox mv /host/dev/0 /host/dev/stdin
/busybox ip link set lo up; /busybox cp /job /host/run/
exec /busybox switch_root /host /bin/sh /run/job
END
chmod +x "$work/root/init"
(cd "$work/root" && find . | cpio -o -H newc --quiet) >"$work/initrd"
accelerator=$(grep -qE 'vmx|svm' /proc/cpuinfo && test -w /dev/kvm && echo kvm || echo tcg)
qemu-system-x86_64 -accel "$accelerator" -cpu max -smp 2 -m 6144 -display none -no-reboot -nic none -serial stdio \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -kernel "$1" -initrd "$work/initrd" -append 'console=ttyS0 quiet panic=-1 mitigations=off' </dev/null | tee "$work/console"
grep -q '^the guest passed' "$work/console"
