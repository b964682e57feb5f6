#!/bin/sh
# Runs Python in a root of its own, from a copy that exists only there. $PACKAGES are lent to it.
# Usage, in new namespaces: contain.sh PREFIX ARGUMENT...
set -e
python=root/opt/inner
mkdir -p root
mount -t tmpfs tmpfs root
mkdir -p $python/bin $python/lib root/app root/proc root/old root/usr root/dev root/sys root/tmp root/etc root/packages
cp -L "$1/bin/python" $python/bin/
cp -a "$1"/lib/python3.1? "$1"/lib/lib[!p]*.so* $python/lib/
cp /etc/passwd /etc/hosts root/etc/
shift
mount --bind . root/app
for name in usr dev sys; do mount --rbind /$name root/$name; done
for name in bin sbin lib lib64; do ln -s usr/$name root/$name; done
[ -z "$PACKAGES" ] || mount --bind "$PACKAGES" root/packages
mount -t proc proc root/proc
cd root
PATH=$PATH:/usr/sbin pivot_root . old
umount -l /old
cd /app
PYTHONPATH=/packages exec /opt/inner/bin/python "$@"
